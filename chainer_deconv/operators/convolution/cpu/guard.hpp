// Keeps each output of the Winograd method as accurate as its own window allows.
//
// Rounding errors follow the largest input of a tile, and a NaN fills its tile. So the transform
// notes each pixel's *peak*, its largest |x| over the channels, and an output whose window's peak
// is far below its tile's is computed again. Which ones are does not depend on the threads.
#pragma once

#include "kept.hpp"
#include "redo.hpp"
#include "spectrum.hpp"

template <class T>
class Guard {
 public:
  // `ratio` is the most by which a tile's peak may exceed a window's, for a headroom of 1.
  Guard(const Job& job, const std::vector<TileAxis>& tiles, double ratio, const Kernels<T>& kernels,
        Team& team)
      : job_(job),
        tiles_(tiles),
        kernels_(kernels),
        axes_(window_axes(job)),
        redo_(job, axes_, kernels) {
    Index kinds = 1;
    for (const WindowAxis& axis : axes_) kinds = times(kinds, axis.kinds.size());
    Kept<T> kept;
    const T* const found = kept.take(job, kinds <= 256 ? 1 : 2, kinds, [&](T* to) {
      std::copy_n(Headroom<T>(job, axes_, kernels, team).of_kind.data(), kinds, to);
    });
    limits_.assign(found, found + kinds);
    for (T& limit : limits_)
      least_limit_ = std::min(least_limit_, limit = std::min<T>(limit * ratio, 1e6));
  }

  // `peaks` has `strips` arrays, `pitch` apart, for the pixels of `inputs`.
  void check(const TileBox& box, Index group, const std::vector<Interval>& inputs,
             const std::vector<Interval>& outputs, T* peaks, Index strips, Index pitch) {
    Indices sizes;
    for (const Interval& range : inputs) sizes.push_back(range.size());
    const auto [least, most] = kernels_.join_peaks(peaks, product(sizes), strips, pitch);
    if (most == 0 || (most <= least * least_limit_ && most < overflowing)) return;
    const std::vector<T> of_window = spread(
        peaks, sizes, inputs, outputs, [&](size_t i, Index at) { return axes_[i].window(at); });
    const std::vector<T> of_tile = spread(peaks, sizes, inputs, outputs, [&](size_t i, Index at) {
      return tiles_under(i, at, box.start[i]);
    });
    Indices kinds{0}, offsets{0}, zeros;
    for (size_t i = 0; i < axes_.size(); ++i) {
      for (Index& kind : kinds) kind *= axes_[i].kinds.size();
      const Index first = outputs[i].first, stride = job_.target().strides[i];
      extend(kinds, sizes[i] = outputs[i].size(),
             [&](Index n) { return axes_[i].kind(first + n); });
      extend(offsets, sizes[i], [&](Index n) { return (first + n) * stride; });
    }
    std::vector<Indices> doubtful;
    for (size_t n = 0; n < kinds.size(); ++n) {
      if (of_tile[n] <= of_window[n] * limits_[kinds[n]] && of_tile[n] < overflowing) continue;
      if (of_window[n] == 0) {
        zeros.push_back(offsets[n]);
        continue;
      }
      Indices& at = doubtful.emplace_back(unravel(n, sizes));
      for (size_t i = 0; i < at.size(); ++i) at[i] += outputs[i].first;
    }
    redo_.write_bias(group, zeros);
    redo_.compute(group, doubtful);
  }

 private:
  static constexpr T overflowing = std::numeric_limits<T>::max() * 1e-8;  // in the transforms

  static std::vector<WindowAxis> window_axes(const Job& job) {
    std::vector<WindowAxis> axes;
    for (const Axis& axis : job.axes) axes.emplace_back(axis, job.pass == Pass::deconvolution);
    return axes;
  }

  // The inputs of all tiles that an output comes from, in a box that starts at `start`.
  Interval tiles_under(size_t i, Index output, Index start) const {
    const Axis& axis = job_.axes[i];
    const auto [tile, taps, points] = tiles_[i];
    const auto tile_start = [&, tile = tile](Index coarse) {
      return coarse - (coarse - start) % tile;
    };
    if (job_.pass == Pass::convolution) {
      const Index first = tile_start(output) * axis.stride - axis.pad;
      return {first, first + points * axis.stride};
    }
    const Index last = (output + axis.pad) / axis.stride;
    return {tile_start(std::max(last - taps + 1, start)), tile_start(last) + tile};
  }

  // For each output, the largest peak among the inputs that `under` gives for each axis.
  template <class Under>
  std::vector<T> spread(const T* peaks, Indices sizes, const std::vector<Interval>& inputs,
                        const std::vector<Interval>& outputs, Under under) const {
    std::vector<T> values(peaks, peaks + product(sizes)), next;
    for (size_t step = 0; step < sizes.size(); ++step) {
      // The last axis has no vector form, so it goes where the array is smallest.
      const size_t i = job_.pass == Pass::deconvolution ? sizes.size() - 1 - step : step;
      const Index before = sizes[i], after = sizes[i] = outputs[i].size();
      const Index outer = product({sizes.begin(), sizes.begin() + i}),
                  inner = product({sizes.begin() + i + 1, sizes.end()});
      next.assign(outer * after * inner, 0);
      for (Index n = 0; n < after; ++n) {
        const Interval range = under(i, outputs[i].first + n).within(inputs[i]);
        for (Index at = range.first; at < range.stop; ++at) {
          const T* __restrict from = values.data() + (at - inputs[i].first) * inner;
          T* __restrict to = next.data() + n * inner;
          if (inner == 1)
            for (Index row = 0; row < outer; ++row)
              to[row * after] = std::max(to[row * after], from[row * before]);
          else
            for (Index row = 0; row < outer; ++row, from += before * inner, to += after * inner)
              for (Index j = 0; j < inner; ++j) to[j] = std::max(to[j], from[j]);
        }
      }
      values.swap(next);
    }
    return values;
  }

  const Job& job_;
  const std::vector<TileAxis>& tiles_;
  const Kernels<T>& kernels_;
  const std::vector<WindowAxis> axes_;
  Redo<T> redo_;
  std::vector<T> limits_;  // for each kind of window: on its tile's peak over its own
  T least_limit_ = INFINITY;
};
