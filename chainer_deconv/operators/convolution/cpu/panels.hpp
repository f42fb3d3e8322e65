// The method for a constant W and few pixels, whose time is mostly that of reading W.
//
// W is kept in the order of its use, [group][panel][tap][source channel][target channel], and comes
// from memory while the block before is multiplied. Each tap has a list of the pairs of pixels that
// it joins, so padding costs nothing, and a tap that joins none is never read.
#pragma once

#include "devices/cpu/src/team.hpp"
#include "epilogue.hpp"
#include "kept.hpp"
#include "kernels.hpp"

template <class T>
class Panels {
 public:
  // An item completes `together` of the target's pixels, for one panel of its channels.
  Panels(const Job& job, Index together, const Kernels<T>& kernels)
      : job_(job),
        kernels_(kernels),
        source_(job.source()),
        target_(job.target()),
        upward_(job.pass == Pass::deconvolution),
        panels_(ceil_div(target_.channels, kernels.panel)),
        width_(round_up(target_.channels, kernels.lanes)),
        pitch_(spread_pitch(round_up(source_.channels, kernels.lanes))),
        team_(job.threads) {
    require(job.pass != Pass::filter_gradient, "a filter gradient has no constant W");
    for (const Axis& axis : job.axes) {
      sources_.push_back(upward_ ? axis.coarse : axis.fine);
      targets_.push_back(upward_ ? axis.fine : axis.coarse);
    }
    together_ = std::min(together, product(targets_));
    ranges_.resize(ceil_div(product(targets_), together_));
  }

  void run() {
    const Index count = product({job_.groups, width_, job_.taps, source_.channels});
    W_ = kept_.take(job_, 0, count, [&](T* to) { pack(to); });
    const Index pixels = product(sources_), ranges = ranges_.size();
    x_.reserve(product({job_.groups, pixels, pitch_}));
    const Indices places = multiples(pixels, pitch_);
    // With enough pixels, a thread keeps to its own share of them, which its cache may still hold.
    const bool by_panel = ranges < team_.size();
    const Index strips = ceil_div(source_.channels, 64), units = job_.groups * strips + 1;
    team_.run(ranges * units, [&](Index item, int) {
      const Index range = item / units, unit = item % units - 1;
      if (unit < 0) return list_pairs(range);
      gather(unit / strips, unit % strips * 64,
             {pixels * range / ranges, pixels * (range + 1) / ranges}, places);
    });
    std::vector<Buffer<T>> sums(team_.size());
    const Indices rows = multiples(together_, kernels_.panel);
    team_.run(job_.groups * panels_ * ranges, [&](Index item, int member) {
      const Index own = item % (panels_ * ranges);
      complete(item / panels_ / ranges, by_panel ? own / ranges : own % panels_,
               by_panel ? own % ranges : own / panels_, sums[member], rows);
    });
  }

 private:
  struct Range {
    Indices taps, starts;    // those that join any pixels, and where their pairs start
    Buffer<Index> from, to;  // rows of x and of the sums
  };

  Index columns(Index panel) const {
    return std::min(kernels_.panel, width_ - panel * kernels_.panel);
  }

  Index start_of(Index group, Index panel) const {
    return (group * width_ + panel * kernels_.panel) * job_.taps * source_.channels;
  }

  void pack(T* all) {
    const Index item = job_.W_item, filter = job_.taps * item, depth = source_.channels;
    team_.run(job_.groups * panels_, [&](Index unit, int) {
      const Index group = unit / panels_, panel = unit % panels_, width = columns(panel);
      Indices places = multiples(upward_ ? 1 : depth, width);
      extend(places, job_.taps, [&](Index tap) { return tap * depth * width; });
      for (Index row = 0; row < (upward_ ? depth : 1); ++row)
        for (Index lane = 0; lane < width; lane += kernels_.lanes) {
          const Index channel = panel * kernels_.panel + lane;
          char* const W = job_.W + (upward_ ? job_.filter_bytes(group, row, channel)
                                            : job_.filter_bytes(group, channel, 0));
          kernels_.to_lanes({W, int(item), upward_ ? filter : depth * filter, item,
                             std::min(kernels_.lanes, target_.channels - channel),
                             Index(places.size()),
                             all + start_of(group, panel) + row * width + lane, places.data()});
        }
    });
  }

  // Calls visit(bytes, first, count) for each run of these pixels that has one stride.
  template <class Visit>
  static void each_run(const Array& array, const Indices& sizes, Interval pixels, Visit visit) {
    Index length = sizes.back();
    for (size_t i = sizes.size() - 1; i-- > 0; length *= sizes[i])
      if (sizes[i] > 1 && array.strides[i] != length * array.strides.back()) break;
    for (Index first = pixels.first, count; first < pixels.stop; first += count) {
      count = std::min(length - first % length, pixels.stop - first);
      Index bytes = 0, rest = first;
      for (size_t i = sizes.size(); i-- > 0; rest /= sizes[i])
        bytes += rest % sizes[i] * array.strides[i];
      visit(bytes, first, count);
    }
  }

  // x becomes [group][pixel][channel].
  void gather(Index group, Index strip, Interval pixels, const Indices& places) {
    T* const x = x_.data() + group * places.size() * pitch_;
    each_run(source_, sources_, pixels, [&](Index bytes, Index first, Index count) {
      for (Index at = strip; at < std::min(strip + 64, source_.channels); at += kernels_.lanes)
        kernels_.to_lanes({source_.channel(group, at) + bytes, source_.item, source_.channel_stride,
                           count > 1 ? source_.strides.back() : source_.item,
                           std::min(kernels_.lanes, source_.channels - at), count, x + at,
                           places.data() + first});
    });
  }

  Interval pixels_of(Index range) const {
    return {range * together_, std::min((range + 1) * together_, product(targets_))};
  }

  void list_pairs(Index number) {
    constexpr Index outside = -(Index(1) << 56);
    const Index first = pixels_of(number).first, count = pixels_of(number).size();
    const Indices steps = packed_strides(sources_, pitch_), inner = packed_strides(targets_);
    // For each axis, [tap][pixel]: its share of the row of x.
    std::vector<Indices> shares;
    for (size_t i = 0; i < job_.axes.size(); ++i) {
      const Axis& axis = job_.axes[i];
      Indices& own = shares.emplace_back(axis.kernel * count);
      for (Index n = 0, at = first / inner[i] % targets_[i], left = inner[i] - first % inner[i];
           n < count;) {
        const Index same = std::min(left, count - n);
        for (Index tap = 0; tap < axis.kernel; ++tap) {
          const Index shift = tap * axis.dilate - axis.pad;
          const Index from = !upward_                     ? at * axis.stride + shift
                             : (at - shift) % axis.stride ? -1
                                                          : (at - shift) / axis.stride;
          std::fill_n(&own[tap * count + n], same,
                      from >= 0 && from < sources_[i] ? from * steps[i] : outside);
        }
        n += same, left = inner[i], at = at + 1 < targets_[i] ? at + 1 : 0;
      }
    }
    Range& range = ranges_[number];
    Index *const from = range.from.reserve(job_.taps * count), *const to = range.to.reserve(
                                                                   job_.taps * count);
    // For each axis, the sum of the shares of the axes before it. The last adds its own on the way.
    const size_t last = shares.size() - 1;
    Indices sums((last + 1) * count), at(last + 1);
    Index pairs = 0;
    for (Index tap = 0, changed = 0, panel = kernels_.panel; tap < job_.taps; ++tap) {
      for (size_t i = changed; i < last; ++i)
        std::transform(&sums[i * count], &sums[(i + 1) * count], &shares[i][at[i] * count],
                       &sums[(i + 1) * count], std::plus<Index>());
      const Index start = pairs, *const outer = &sums[last * count],
                  *const own = &shares[last][at[last] * count];
      for (Index n = 0; n < count; ++n) {
        const Index row = outer[n] + own[n];
        from[pairs] = row, to[pairs] = n * panel, pairs += row >= 0;
      }
      if (pairs > start) range.taps.push_back(tap), range.starts.push_back(start);
      for (changed = last; changed > 0 && ++at[changed] == job_.axes[changed].kernel; --changed)
        at[changed] = 0;
    }
    range.starts.push_back(pairs);
  }

  void complete(Index group, Index panel, Index number, Buffer<T>& buffer,
                const Indices& rows) const {
    const Range& range = ranges_[number];
    const Index width = columns(panel), depth = source_.channels, block = depth * width;
    const Index most = ceil_div(depth, ceil_div(block * sizeof(T), 12 << 10));
    T* const sums = buffer.zeros(together_ * kernels_.panel);
    const T *const W = W_ + start_of(group, panel), *const x = x_.data() +
                                                               group * product(sources_) * pitch_;
    for (size_t i = 0; i < range.taps.size(); ++i) {
      const Index start = range.starts[i],
                  next = i + 1 < range.taps.size() ? range.taps[i + 1] : job_.taps + range.taps[0];
      for (Index from = 0; from < depth; from += most) {
        const Index count = std::min(most, depth - from);
        const T* const b = W + range.taps[i] * block + from * width;
        const Index ahead =
            from + count < depth ? count * width : (next - range.taps[i]) * block - from * width;
        kernels_.pairs({range.starts[i + 1] - start, width, count, x + from,
                        range.from.data() + start, b, sums, range.to.data() + start, ahead});
      }
    }
    const Interval pixels = pixels_of(number);
    Epilogue<T> epilogue(job_);
    for (Index lane = 0; lane < width; lane += kernels_.lanes) {
      const Index at = panel * kernels_.panel + lane,
                  channels = std::min(kernels_.lanes, target_.channels - at);
      T bias[64 / sizeof(T)] = {};
      for (Index i = 0; i < channels; ++i) bias[i] = job_.bias_of<T>(group, at + i);
      each_run(target_, targets_, pixels, [&](Index bytes, Index first, Index count) {
        const Lanes<T> lanes{target_.channel(group, at) + bytes,
                             target_.item,
                             target_.channel_stride,
                             count > 1 ? target_.strides.back() : target_.item,
                             channels,
                             count,
                             sums + lane,
                             rows.data() + first - pixels.first};
        epilogue.store(kernels_, lanes, bias);
      });
    }
  }

  const Job& job_;
  const Kernels<T>& kernels_;
  const Array &source_, &target_;
  const bool upward_;
  const Index panels_, width_, pitch_;  // The width is that of all panels, and the pitch is x's.
  Indices sources_, targets_;           // sizes
  Index together_;
  std::vector<Range> ranges_;
  Kept<T> kept_;
  const T* W_;
  Buffer<T> x_;
  Team team_;
};
