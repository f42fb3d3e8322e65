// The Winograd method's transforms of W.
//
// A transformed W is many times larger than W, so it is never stored. A *panel* of W,
// [tap][row][lane], is transformed depth first, and each point's matrix is used while it is hot.
#pragma once

#include "spectrum.hpp"

template <class T>
class Filters {
 public:
  struct Workspace {
    Buffer<T> panels, levels;
  };

  // The part of W that joins `count` strips of one side, the rows, to one strip of the other.
  struct Block {
    Index group, first, count, strip;
  };

  std::vector<Matrix<T>> matrices;  // for each axis: from a phase's taps to the points
  Index columns;                    // lanes in a panel; a strip has several panels
  Index points = 1;

  Filters(const Job& job, const std::vector<TileAxis>& axes, const Side<T>& coarse,
          const Side<T>& fine, const Kernels<T>& kernels)
      : job_(job),
        axes_(axes),
        coarse_(coarse),
        fine_(fine),
        kernels_(kernels),
        rows_are_fine_(job.pass == Pass::convolution) {
    const Index width = (rows_are_fine_ ? coarse : fine).width;
    const Index usual = std::max<Index>(kernels.panel, 128 / sizeof(T));
    for (columns = width < 2 * usual ? width : usual; width % columns;) columns -= kernels.lanes;
    // Points and taps are numbered with the first axis innermost, as spectra have them.
    for (size_t i = 0; i < axes.size(); ++i) {
      const Index stride = job.axes[i].stride;
      extend(phase_taps_, job.axes[i].kernel, [&](Index t) { return t / stride * taps_; });
      extend(phases_, job.axes[i].kernel, [&](Index t) { return t % stride * fine.phase_step(i); });
      taps_ = times(taps_, axes[i].taps), points = times(points, axes[i].points);
    }
  }

  Index rows(const Block& block) const {
    return block.count * (rows_are_fine_ ? fine_ : coarse_).width;
  }

  T* panel(const Block& block, Index column, Workspace& workspace) const {
    return workspace.panels.data() + column * taps_ * rows(block);
  }

  void reserve(const Block& block, Workspace& workspace) const {
    workspace.panels.reserve(size(block));
  }

  void read(const Block& block, Workspace& workspace) const {
    reserve(block, workspace);
    const bool is_full = job_.taps * fine_.strip == taps_ * fine_.width &&
                         coarse_.array.channels % coarse_.strip == 0 &&
                         fine_.array.channels % fine_.strip == 0;
    if (!is_full) workspace.panels.zeros(size(block));
    move(block, job_.W, workspace, [&](const Lanes<T>& lanes) { kernels_.to_lanes(lanes); });
  }

  void write(const Block& block, T* W, bool accumulate, Workspace& workspace) const {
    move(block, reinterpret_cast<char*>(W), workspace,
         [&](const Lanes<T>& lanes) { kernels_.from_lanes(lanes, nullptr, {accumulate}); });
  }

  // Calls visit(point, matrix) with the transform of the panel. Threads may each take some visits.
  template <class Visit>
  void each_point(const Block& block, Index column, Interval visits, Workspace& workspace,
                  Visit visit) const {
    descend(axes_.size(), panel(block, column, workspace), taps_ * rows(block) * columns,
            workspace.levels.reserve(times(taps_ * rows(block), columns)), 0, points, visits,
            visit);
  }

  // The transpose of that: fill(point, matrix) makes each point, and the panel gets their
  // transform.
  template <class Fill>
  void from_points(const Block& block, Index column, Workspace& workspace, Fill fill) const {
    const Index whole = times(taps_ * rows(block), columns);
    Index room = 0, length = whole;
    for (size_t i = axes_.size(); i-- > 0;)
      length /= axes_[i].taps, room += (axes_[i].tile > 1) * axes_[i].points * length;
    ascend(axes_.size(), panel(block, column, workspace), whole, workspace.levels.reserve(room), 0,
           fill);
  }

 private:
  Index size(const Block& block) const {
    return times(times(taps_, rows(block)), (rows_are_fine_ ? coarse_ : fine_).width);
  }

  template <class Visit>
  void descend(size_t depth, T* outer, Index size, T* inner, Index point, Index below,
               Interval visits, Visit& visit) const {
    if (depth == 0) return visit(point, outer);
    const TileAxis& axis = axes_[depth - 1];
    const Index length = size / axis.taps;
    below /= axis.points;
    for (Index a = 0; a < axis.points; ++a, visits.first -= below, visits.stop -= below) {
      if (visits.within({0, below}).size() == 0) continue;
      const Index next = point * axis.points + a;
      if (axis.tile == 1) {  // The points are the taps.
        descend(depth - 1, outer + a * length, length, inner, next, below, visits, visit);
        continue;
      }
      const T* const factors = matrices[depth - 1].values.data() + a * axis.taps;
      kernels_.transform(
          {factors, axis.taps, 1, 1, 1, length, outer, {length, 0, 0}, inner, {}, 0, 0});
      descend(depth - 1, inner, length, inner + length, next, below, visits, visit);
    }
  }

  // All points of an axis wait for each other, so that its taps are written only once.
  template <class Fill>
  void ascend(size_t depth, T* outer, Index size, T* inner, Index point, Fill& fill) const {
    if (depth == 0) return fill(point, outer);
    const TileAxis& axis = axes_[depth - 1];
    const Index length = size / axis.taps;
    T* const own = axis.tile == 1 ? outer : std::exchange(inner, inner + axis.points * length);
    for (Index a = 0; a < axis.points; ++a)
      ascend(depth - 1, own + a * length, length, inner, point * axis.points + a, fill);
    if (axis.tile > 1)
      kernels_.transform({matrices[depth - 1].transposed.data(),
                          axis.points,
                          axis.taps,
                          1,
                          1,
                          length,
                          own,
                          {length, 0, 0},
                          outer,
                          {length, 0, 0},
                          0,
                          0});
  }

  template <class Move>
  void move(const Block& block, char* W, Workspace& workspace, Move move_run) const {
    const Side<T>&down = rows_are_fine_ ? fine_ : coarse_,
          &across = rows_are_fine_ ? coarse_ : fine_;
    const Index first = block.first * down.strip,
                count = std::min(block.count * down.strip, down.array.channels - first);
    const Index height = rows(block), item = job_.W_item;
    const auto place = [&](Index tap, Index row, Index lane) {
      return ((lane / columns * taps_ + phase_taps_[tap]) * height + row) * columns +
             lane % columns;
    };
    T* const panels = workspace.panels.data();
    Indices places{0};
    if (rows_are_fine_) {  // One run covers all the rows.
      extend(places, count,
             [&](Index i) { return (i / down.strip * down.width + i % down.strip) * columns; });
      extend(places, job_.taps, [&](Index tap) { return place(tap, phases_[tap], 0); });
    } else {
      places.resize(job_.taps);
    }
    for (Index lane = 0; lane < across.strip; lane += kernels_.lanes) {
      const Index channel = block.strip * across.strip + lane,
                  channels = std::min(kernels_.lanes, across.array.channels - channel);
      if (channels <= 0) return;
      if (rows_are_fine_) {
        move_run({W + job_.filter_bytes(block.group, channel, first), int(item),
                  fine_.array.channels * job_.taps * item, item, channels, count * job_.taps,
                  panels + place(0, 0, lane), places.data()});
        continue;
      }
      for (Index tap = 0; tap < job_.taps; ++tap) places[tap] = place(tap, 0, phases_[tap] + lane);
      for (Index row = 0; row < count; ++row) {
        if (row + 2 < count)
          prefetch(W + job_.filter_bytes(block.group, first + row + 2, channel),
                   channels * job_.taps * item);
        move_run({W + job_.filter_bytes(block.group, first + row, channel), int(item),
                  job_.taps * item, item, channels, job_.taps, panels + row * columns,
                  places.data()});
      }
    }
  }

  const Job& job_;
  const std::vector<TileAxis>& axes_;
  const Side<T>&coarse_, &fine_;
  const Kernels<T>& kernels_;
  const bool rows_are_fine_;
  Index taps_ = 1;  // of one phase, with zeros for those that it lacks
  Indices phase_taps_{0},
      phases_{0};  // for each tap of W: its number in its phase, and that phase's lane
};
