// The method for many channels on small or strided maps: vectors run along the target's channels.
//
// x is turned channels-last, and W into *panels*, [tap][source channel][target channel]. Each tap
// has a list of the pairs of pixels that it joins, so padding costs nothing, and a tap that joins
// none is never read. The smaller operand is shared. An item may turn its own part of the larger.
#pragma once

#include "devices/cpu/src/team.hpp"
#include "epilogue.hpp"
#include "kept.hpp"
#include "kernels.hpp"

// As chosen by panels.py. None of it changes a sum.
struct PanelsSchedule {
  Index ranges;  // of the target's pixels
  bool owns_x;   // An item then completes all panels of its range, instead of one.
  bool owns_W;
};

template <class T>
class Panels {
 public:
  Panels(const Job& job, const PanelsSchedule& schedule, const Kernels<T>& kernels)
      : job_(job),
        schedule_(schedule),
        kernels_(kernels),
        source_(job.source()),
        target_(job.target()),
        upward_(job.pass == Pass::deconvolution),
        panels_(ceil_div(target_.channels, kernels.panel)),
        width_(round_up(target_.channels, kernels.lanes)),
        pitch_(spread_pitch(round_up(source_.channels, kernels.lanes))),
        team_(job.threads),
        workspace_(team_.size()) {
    require(job.pass != Pass::filter_gradient, "the panels make no filter gradient");
    for (const Axis& axis : job.axes) {
      sources_.push_back(upward_ ? axis.coarse : axis.fine);
      targets_.push_back(upward_ ? axis.fine : axis.coarse);
    }
    ranges_ = std::min(schedule.ranges, product(targets_));
    rows_ = multiples(ceil_div(product(targets_), ranges_), kernels.panel);
  }

  void run() {
    const Index count = product({job_.groups, width_, job_.taps, source_.channels});
    if (!schedule_.owns_W) W_ = kept_.take(job_, 0, count, [&](T* to) { pack_all(to); });
    schedule_.owns_x ? run_by_ranges() : run_by_panels();
  }

 private:
  struct Range {
    Interval pixels;
    Indices taps, starts;    // those that join any pixels, and where their pairs start
    Buffer<Index> from, to;  // rows of x and of the sums
  };

  struct alignas(128) Workspace {
    Buffer<T> sums, W, x;
    Range range;
  };

  // Its source channels come in slabs, whose taps all fit the second-level cache. One tap of a
  // block of them fits the first.
  struct Panel {
    Index group, first, width, block, slab;
  };

  Panel panel_at(Index group, Index number) const {
    const Index first = number * kernels_.panel, width = std::min(kernels_.panel, width_ - first);
    const Index depth = source_.channels, row = width * sizeof(T);
    const Index block = ceil_div(depth, ceil_div(depth * row, 12 << 10));
    const Index blocks = std::max<Index>((128 << 10) / (block * row) / job_.taps, 1);
    return {group, first, width, block, std::min(block * blocks, depth)};
  }

  Index start_of(const Panel& panel) const {
    return (panel.group * width_ + panel.first) * job_.taps * source_.channels;
  }

  void run_by_ranges() {
    team_.run(job_.groups * ranges_, [&](Index item, int member) {
      Workspace& own = workspace_[member];
      Range& range = own.range;
      list_pairs(item % ranges_, range);
      Index *const from = range.from.data(), *const stop = from + range.starts.back();
      const auto [least, most] = std::minmax_element(from, stop);
      const Interval needed =
          from < stop ? Interval{*least / pitch_, *most / pitch_ + 1} : Interval{};
      std::for_each(from, stop, [&](Index& row) { row -= needed.first * pitch_; });
      // Ranges differ a little, and a buffer that grows leaves its old memory unused.
      T* const x = own.x.reserve(times(round_up(needed.size(), 128), pitch_));
      gather(item / ranges_, {0, source_.channels}, needed, x);
      // Threads that start with different panels bring W from memory together.
      for (Index number = 0; number < panels_; ++number)
        complete(panel_at(item / ranges_, (number + member) % panels_), range, x, own);
    });
  }

  void run_by_panels() {
    const Index pixels = product(sources_), strips = ceil_div(source_.channels, 64);
    Buffer<T> shared;
    T* const x = shared.reserve(product({job_.groups, pixels, pitch_}));
    std::vector<Range> ranges(ranges_);
    const Index units = job_.groups * strips + 1;
    team_.run(ranges_ * units, [&](Index item, int) {
      const Index number = item / units, unit = item % units - 1;
      if (unit < 0) return list_pairs(number, ranges[number]);
      const Index group = unit / strips, strip = unit % strips * 64;
      const Interval own{pixels * number / ranges_, pixels * (number + 1) / ranges_};
      gather(group, {strip, std::min(strip + 64, source_.channels)}, own,
             x + (group * pixels + own.first) * pitch_);
    });
    // With enough pixels, a thread keeps to its own share of them, which its cache may still hold.
    const bool by_panel = ranges_ < team_.size();
    team_.run(job_.groups * panels_ * ranges_, [&](Index item, int member) {
      const Index group = item / panels_ / ranges_, own = item % (panels_ * ranges_);
      const Index first = own / panels_ * team_.size() / ranges_;  // as in run_by_ranges
      complete(panel_at(group, by_panel ? own / ranges_ : (own + first) % panels_),
               ranges[by_panel ? own % ranges_ : own / panels_], x + group * pixels * pitch_,
               workspace_[member]);
    });
  }

  void pack_all(T* all) {
    const Index depth = source_.channels;
    const Index shares = std::min(ceil_div(2 * team_.size(), job_.groups * panels_), depth);
    team_.run(job_.groups * panels_ * shares, [&](Index item, int) {
      const Panel panel = panel_at(item / shares / panels_, item / shares % panels_);
      const Interval rows{depth * (item % shares) / shares, depth * (item % shares + 1) / shares};
      pack(panel, rows, all + start_of(panel) + rows.first * panel.width,
           places_of(panel, rows.size(), depth));
    });
  }

  // Of a run of W, in a panel that has `height` rows for each tap.
  Indices places_of(const Panel& panel, Index rows, Index height) const {
    Indices places = multiples(upward_ ? 1 : rows, panel.width);
    extend(places, job_.taps, [&](Index tap) { return tap * height * panel.width; });
    return places;
  }

  void pack(const Panel& panel, Interval rows, T* to, const Indices& places) const {
    const int item = job_.W_item;
    const Index filter = job_.taps * item,
                real = std::min(panel.width, target_.channels - panel.first);
    for (Index row = rows.first; row < (upward_ ? rows.stop : rows.first + 1);
         ++row, to += panel.width) {
      char* const W = job_.W + (upward_ ? job_.filter_bytes(panel.group, row, panel.first)
                                        : job_.filter_bytes(panel.group, panel.first, row));
      if (upward_ && row + 2 < rows.stop)
        prefetch(W + 2 * target_.channels * filter, real * filter);
      if (upward_ && job_.taps == 1) {
        kernels_.load(W, item, item, real, to);
        std::fill(to + real, to + panel.width, T(0));
        continue;
      }
      const Index step = upward_ ? filter : source_.channels * filter;
      for (Index lane = 0; lane < panel.width; lane += kernels_.lanes)
        kernels_.to_lanes({W + lane * step, item, step, item, std::min(kernels_.lanes, real - lane),
                           (upward_ ? 1 : rows.size()) * job_.taps, to + lane, places.data()});
    }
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

  // Those pixels become [pixel][channel].
  void gather(Index group, Interval channels, Interval pixels, T* x) const {
    const Indices places = multiples(pixels.size(), pitch_);
    each_run(source_, sources_, pixels, [&](Index bytes, Index first, Index count) {
      for (Index at = channels.first; at < channels.stop; at += kernels_.lanes) {
        for (Index next = at + kernels_.lanes;
             next < std::min(at + 2 * kernels_.lanes, channels.stop); ++next)
          prefetch(source_.channel(group, next) + bytes, count * source_.strides.back());
        kernels_.to_lanes({source_.channel(group, at) + bytes, source_.item, source_.channel_stride,
                           count > 1 ? source_.strides.back() : source_.item,
                           std::min(kernels_.lanes, source_.channels - at), count, x + at,
                           places.data() + first - pixels.first});
      }
    });
  }

  void list_pairs(Index number, Range& range) const {
    constexpr Index outside = -(Index(1) << 56);
    const Index pixels = product(targets_), first = pixels * number / ranges_,
                count = pixels * (number + 1) / ranges_ - first;
    range.pixels = {first, first + count}, range.taps.clear(), range.starts.clear();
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

  void complete(const Panel& panel, const Range& range, const T* x, Workspace& own) const {
    const Index width = panel.width, depth = source_.channels;
    const Index height = schedule_.owns_W ? panel.slab : depth, tap_step = height * width;
    T* const sums = own.sums.zeros(rows_.size() * kernels_.panel);
    const Indices places = schedule_.owns_W ? places_of(panel, height, height) : Indices{};
    for (Index first = 0; first < depth; first += panel.slab) {
      Team::check_interruption();
      const Index stop = std::min(first + panel.slab, depth);
      if (schedule_.owns_W)
        pack(panel, {first, stop}, own.W.reserve(times(job_.taps, tap_step)), places);
      const T* const W = schedule_.owns_W ? own.W.data() : W_ + start_of(panel) + first * width;
      const Index to_next =
          stop < depth ? panel.slab * width : job_.taps * tap_step - first * width;
      for (size_t i = 0; i < range.taps.size(); ++i) {
        const Index start = range.starts[i], next = i + 1 < range.taps.size()
                                                        ? range.taps[i + 1] * tap_step
                                                        : to_next + range.taps[0] * tap_step;
        for (Index from = first; from < stop; from += panel.block) {
          const Index count = std::min(panel.block, stop - from);
          const Index at = range.taps[i] * tap_step + (from - first) * width;
          kernels_.pairs({range.starts[i + 1] - start, width, count, x + from,
                          range.from.data() + start, W + at, sums, range.to.data() + start,
                          from + count < stop ? count * width : next - at});
        }
      }
    }
    store(panel, range, sums);
  }

  void store(const Panel& panel, const Range& range, T* sums) const {
    Epilogue<T> epilogue(job_);
    for (Index lane = 0; lane < panel.width; lane += kernels_.lanes) {
      const Index at = panel.first + lane,
                  channels = std::min(kernels_.lanes, target_.channels - at);
      T bias[64 / sizeof(T)] = {};
      for (Index i = 0; i < channels; ++i) bias[i] = job_.bias_of<T>(panel.group, at + i);
      each_run(target_, targets_, range.pixels, [&](Index bytes, Index first, Index count) {
        const Lanes<T> lanes{target_.channel(panel.group, at) + bytes,
                             target_.item,
                             target_.channel_stride,
                             count > 1 ? target_.strides.back() : target_.item,
                             channels,
                             count,
                             sums + lane,
                             rows_.data() + first - range.pixels.first};
        epilogue.store(kernels_, lanes, bias);
      });
    }
  }

  const Job& job_;
  const PanelsSchedule& schedule_;
  const Kernels<T>& kernels_;
  const Array &source_, &target_;
  const bool upward_;
  const Index panels_, width_, pitch_;  // The width is that of all panels, and the pitch is x's.
  Indices sources_, targets_;           // sizes
  Index ranges_;
  Indices rows_;  // of a range's sums
  Kept<T> kept_;
  const T* W_ = nullptr;
  Team team_;
  std::vector<Workspace> workspace_;
};
