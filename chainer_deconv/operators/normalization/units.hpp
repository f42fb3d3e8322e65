// Cut (samples, channels, pixels) into units, which share a mean, and those into parts.
#pragma once

#include "devices/cpu/src/view.hpp"

class Units {
 public:
  // A piece of one row of pixels.
  struct Part {
    Index unit, number, sample, channel, first, count;

    Run of(const View& view) const {
      char* const row = view.data + sample * view.strides[0] + channel * view.strides[1];
      return Run{row, view.item, view.strides[2]}.from(first);
    }
  };

  Index count, parts;  // the units, and the parts of each
  double elements;     // of each

  // With no groups, a unit is a channel of the whole batch.
  Units(const std::vector<const View*>& views, Index groups) : groups_(groups) {
    const Indices& shape = views[0]->shape;
    for (const View* view : views)
      require(view->shape == shape && shape.size() == 3, "the arrays must have the same 3 axes");
    require(groups == 0 || (groups > 0 && shape[1] % groups == 0), "groups must divide channels");
    count = groups ? shape[0] * groups : shape[1], rows_ = groups ? shape[1] / groups : shape[0];
    pixels_ = shape[2], pieces_ = ceil_div(pixels_, piece);
    parts = rows_ * pieces_, elements = rows_ * pixels_;
  }

  // Calls visit(part) for a range of a unit's parts.
  template <class Visit>
  void each_part(Index unit, Visit visit, Index first, Index stop) const {
    const Index sample = groups_ ? unit / groups_ : 0,
                channel = groups_ ? unit % groups_ * rows_ : unit;
    Index row = first / pieces_, start = first % pieces_ * piece;
    for (Index number = unit * parts + first; first < stop; ++first, ++number) {
      visit(Part{unit, number, sample + (groups_ ? 0 : row), channel + (groups_ ? row : 0), start,
                 std::min(piece, pixels_ - start)});
      if ((start += piece) >= pixels_) start = 0, ++row;
    }
  }

  // For each unit: measure(part) on its parts, conclude(unit), and apply(part) on its parts.
  // A thread takes whole units, which it then finds in its cache, if there are enough.
  template <class Measure, class Conclude, class Apply>
  void run(int threads, Measure measure, Conclude conclude, Apply apply) const {
    Team team(threads);
    const Index whole = elements <= piece ? count : count - count % team.size();
    const Index together = ceil_div(piece, elements);
    team.run(ceil_div(whole, together), [&](Index item, int) {
      for (Index unit = item * together; unit < std::min((item + 1) * together, whole); ++unit)
        each_part(unit, measure, 0, parts), conclude(unit), each_part(unit, apply, 0, parts);
    });
    const Index step = ceil_div(piece, pixels_), shares = ceil_div(parts, step);
    const auto share_out = [&](auto visit) {
      team.run((count - whole) * shares, [&](Index item, int) {
        const Index first = item % shares * step;
        each_part(whole + item / shares, visit, first, std::min(first + step, parts));
      });
    };
    share_out(measure);
    for (Index unit = whole; unit < count; ++unit) conclude(unit);
    share_out(apply);
  }

 private:
  static constexpr Index piece = 1 << 14;  // It is fixed, so sums do not depend on the threads.

  Index groups_, rows_, pixels_, pieces_;
};
