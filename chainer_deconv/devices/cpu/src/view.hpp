// An array of Python's, for the length of a call. It is aligned and not empty.
#pragma once

#include <array>

#include "team.hpp"

constexpr int most_view_axes = 64;  // as in NumPy

enum class Kind { real, integer, unsigned_integer, boolean };

struct View {
  char* data;
  Kind kind;
  int item;  // bytes in an element
  bool is_writable;
  Indices shape, strides;  // Strides are in bytes. That of an axis of size 1 is `item`.

  Index size() const { return product(shape); }

  bool is_packed() const {
    Index step = item;
    for (size_t i = shape.size(); i-- > 0; step *= shape[i])
      if (shape[i] > 1 && strides[i] != step) return false;
    return true;
  }
};

// A view of float16, float32 or float64.
struct Reals : View {};

// One that is writable too.
struct Result : Reals {};

// Evenly spaced elements of a view.
struct Run {
  char* data;
  int item;
  Index stride;

  Run from(Index element) const { return {data + element * stride, item, stride}; }

  // Of a view of signed integers.
  Index integer(Index element) const {
    const void* const at = data + element * stride;
    if (item == 8) return *static_cast<const std::int64_t*>(at);
    if (item == 4) return *static_cast<const std::int32_t*>(at);
    return item == 2 ? *static_cast<const std::int16_t*>(at) : *static_cast<const std::int8_t*>(at);
  }
};

// Views, cut into runs as long as the strides of all allow. They are broadcast to the first's
// shape.
class Traversal {
 public:
  static constexpr size_t most_views = 6;
  using Runs = std::array<Run, most_views>;  // Those beyond the views have no data.

  explicit Traversal(const std::vector<const View*>& views) : count_(views.size()) {
    require(count_ <= most_views, "there are too many arrays");
    const Indices& shape = views[0]->shape;
    for (const View* view : views) require(view->shape.size() <= shape.size(), "the shapes differ");
    for (size_t back = 1; back <= shape.size(); ++back) {
      Axis axis{shape.end()[-back], {}};
      bool merges = !axes_.empty();
      for (size_t i = 0; i < count_; ++i) {
        const Index own = back <= views[i]->shape.size() ? views[i]->shape.end()[-back] : 1;
        require(own == axis.size || own == 1, "the shapes differ");
        axis.strides[i] = own > 1 ? views[i]->strides.end()[-back] : 0;
        merges = merges && axis.strides[i] == axes_.back().size * axes_.back().strides[i];
      }
      if (merges) axes_.back().size *= axis.size;
      else if (axis.size > 1) axes_.push_back(axis);
    }
    if (axes_.empty()) axes_.push_back({1, {}});
    for (size_t i = 0; i < count_; ++i)
      starts_[i] = {views[i]->data, views[i]->item, axes_[0].strides[i]};
    size_ = views[0]->size();
  }

  // Calls visit(runs, count) for every run, or piece of one, on some threads.
  template <class Visit>
  void each_run(int threads, Visit visit) const {
    constexpr Index piece = 1 << 14;
    Team(threads).run(ceil_div(size_, piece), [&](Index item, int) {
      each_run(item * piece, std::min((item + 1) * piece, size_), visit);
    });
  }

  // Likewise for a range of the elements, which are counted in row-major order.
  template <class Visit>
  void each_run(Index first, Index stop, Visit visit) const {
    Runs runs = starts_;
    Index at[most_view_axes];
    const auto move = [&](size_t axis, Index steps) {
      at[axis] += steps;
      for (size_t i = 0; i < count_; ++i) runs[i].data += steps * axes_[axis].strides[i];
    };
    for (Index axis = 0, rest = first; axis < Index(axes_.size()); rest /= axes_[axis++].size)
      at[axis] = 0, move(axis, rest % axes_[axis].size);
    while (true) {
      const Index count = std::min(stop - first, axes_[0].size - at[0]);
      visit(runs, count);
      if ((first += count) == stop) return;
      size_t axis = 0;
      do move(axis, -at[axis]);
      while (++axis, at[axis] + 1 == axes_[axis].size);
      move(axis, 1);
    }
  }

 private:
  struct Axis {
    Index size, strides[most_views];
  };

  size_t count_;
  Index size_;
  std::vector<Axis> axes_;  // the innermost first
  Runs starts_{};
};

// Whether the arithmetic on these arrays needs double, as opposed to float.
inline bool any_is_double(const std::vector<const View*>& views) {
  return std::any_of(views.begin(), views.end(), [](const View* view) { return view->item == 8; });
}
