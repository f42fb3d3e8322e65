// The window of each output of a convolution or deconvolution without dilation, and how much of
// the filters feeds it.
#pragma once

#include <cmath>

#include "devices/cpu/src/buffer.hpp"
#include "devices/cpu/src/team.hpp"
#include "kernels.hpp"

class WindowAxis {
 public:
  // The taps that feed an output: `count` of them, period() apart.
  struct Taps {
    Index first, count;
  };

  const Axis axis;
  const bool upward;
  std::vector<Taps> kinds;  // all that occur

  WindowAxis(const Axis& axis, bool upward)
      : axis(axis), upward(upward), numbers_(axis.kernel * (axis.kernel + 1), -1) {
    // Between the two ends, the kinds repeat.
    const Index head = upward ? axis.kernel + axis.stride : axis.pad / axis.stride + 1;
    const Index tail = upward ? axis.coarse * axis.stride - axis.pad
                              : (axis.fine + axis.pad - axis.kernel) / axis.stride;
    for (Index i = 0; i < (upward ? axis.fine : axis.coarse);
         i = i == head ? std::max(i + 1, tail) : i + 1)
      if (const Taps own = taps(i); numbers_[key(own)] < 0)
        numbers_[key(own)] = kinds.size(), kinds.push_back(own);
  }

  Index period() const { return upward ? axis.stride : 1; }
  Index kind(Index output) const { return numbers_[key(taps(output))]; }

  Interval window(Index output) const {
    if (!upward)
      return Interval{origin(output), origin(output) + axis.kernel}.within({0, axis.fine});
    const Index at = output + axis.pad;
    return Interval{ceil_div(at - axis.kernel + 1, axis.stride), at / axis.stride + 1}.within(
        {0, axis.coarse});
  }

  Index tap(Index output, Index input) const {
    return upward ? output - origin(input) : input - origin(output);
  }

 private:
  Index origin(Index coarse) const { return coarse * axis.stride - axis.pad; }
  Index key(Taps taps) const { return taps.count * axis.kernel + taps.first; }

  Taps taps(Index output) const {
    const Interval inputs = window(output);
    if (inputs.size() == 0) return {0, 0};
    return {tap(output, upward ? inputs.stop - 1 : inputs.first), inputs.size()};
  }

  Indices numbers_;
};

// For each kind of window: the least ratio, over the output channels, of the sum of the |W| that
// feed it to the scale of W's rounding errors. That scale is W's norm, as errors add at random,
// plus the sums that would build up if all channels of x were equal.
template <class T>
class Headroom {
 public:
  Headroom(const Job& job, const std::vector<WindowAxis>& axes, const Kernels<T>& kernels,
           Team& team)
      : job_(job), kernels_(kernels) {
    list_taps(axes);
    const Index channels = job.target().channels,
                together = std::min(ceil_div(256, job.taps), ceil_div(channels, team.size())),
                chunks = ceil_div(channels, together);
    std::vector<std::vector<T>> least(team.size(), std::vector<T>(feeding_.size(), INFINITY));
    team.run(job.groups * chunks, [&](Index item, int member) {
      const Index first = item % chunks * together;
      measure(item / chunks, first, std::min(together, channels - first), least[member]);
    });
    of_kind = least[0];
    for (const std::vector<T>& own : least)
      for (size_t i = 0; i < own.size(); ++i) of_kind[i] = std::min(of_kind[i], own[i]);
  }

  std::vector<T> of_kind;

 private:
  void list_taps(const std::vector<WindowAxis>& axes) {
    feeding_ = sharing_ = {{0}};
    for (const WindowAxis& axis : axes) {
      std::vector<Indices> feeding, sharing;
      const Index kernel = axis.axis.kernel, period = axis.period();
      const auto add = [&](std::vector<Indices>& to, Indices taps, Index first, Index count) {
        for (Index& tap : taps) tap *= kernel;
        extend(taps, count, [&](Index i) { return first + i * period; });
        to.push_back(std::move(taps));
      };
      for (size_t outer = 0; outer < feeding_.size(); ++outer)
        for (const auto [first, count] : axis.kinds) {
          add(feeding, feeding_[outer], first, count);
          add(sharing, sharing_[outer], first % period, ceil_div(kernel - first % period, period));
        }
      feeding_.swap(feeding), sharing_.swap(sharing);
    }
  }

  void measure(Index group, Index first, Index count, std::vector<T>& least) const {
    const bool upward = job_.pass == Pass::deconvolution;
    const Index taps = job_.taps, sources = job_.source().channels;
    // A deconvolution's channels lie side by side in each row of W. A convolution's are rows.
    const Index width = upward ? count : std::min(kernels_.lanes, sources),
                pitch = width * taps + kernels_.lanes;
    std::vector<T> sums(3 * pitch);
    T *const sizes = sums.data(), *const squares = sizes + pitch, *const totals = squares + pitch;
    for (Index row = 0; upward && row < sources; ++row) {
      const char* const filters = job_.W + job_.filter_bytes(group, row, first);
      if (row + 2 < sources)
        prefetch(job_.W + job_.filter_bytes(group, row + 2, first), count * taps * job_.W_item);
      kernels_.moments(filters, job_.W_item, count * taps, sizes, pitch);
    }
    for (Index channel = 0; channel < count; ++channel) {
      if (!upward) {
        std::fill(sums.begin(), sums.end(), 0);
        for (Index from = 0; from < sources; from += width)
          kernels_.moments(job_.W + job_.filter_bytes(group, first + channel, from), job_.W_item,
                           std::min(width, sources - from) * taps, sizes, pitch);
        for (T* own : {sizes, squares, totals})
          for (Index i = width * taps; i-- > taps;) own[i - taps] += own[i];
      }
      const Index start = upward ? channel * taps : 0;
      for (size_t kind = 0; kind < least.size(); ++kind) {
        T feed = 0, power = 0, drift = 0;
        for (Index tap : feeding_[kind]) feed += sizes[start + tap];
        for (Index tap : sharing_[kind])
          power += squares[start + tap], drift += std::abs(totals[start + tap]);
        const T scale = std::sqrt(power) + drift / 2;
        if (scale != 0)
          least[kind] = std::min(least[kind], std::isfinite(scale) ? feed / scale : 0);
      }
    }
  }

  const Job& job_;
  const Kernels<T>& kernels_;
  std::vector<Indices> feeding_, sharing_;  // for each kind: its taps, and all taps of its phase
};
