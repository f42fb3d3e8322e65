// The direct method: vectors run along the pixels, so it suits any number of channels.
#pragma once

#include <map>

#include "epilogue.hpp"
#include "lookahead.hpp"
#include "partial_sums.hpp"
#include "planes.hpp"
#include "devices/cpu/src/team.hpp"

// As chosen by direct.py.
struct DirectSchedule {
  Indices box, unfolded;             // for each axis
  Index source_chunk, target_chunk;  // channels that are in the cache at a time
  Index parts;                       // of the boxes, each with its own sum of the filter gradient
};

template <class T>
class Direct {
 public:
  Direct(const Job& job, const DirectSchedule& schedule, const Kernels<T>& kernels)
      : job_(job),
        kernels_(kernels),
        planes_(job, schedule.box, schedule.unfolded, kernels.lanes, kernels.panel, sizeof(T)),
        source_(job.source()),
        target_(job.target()),
        source_chunk_(std::min(schedule.source_chunk, source_.channels)),
        target_chunk_(std::min(schedule.target_chunk, target_.channels)),
        source_step_(times(planes_.source_planes, planes_.source_pitch)),
        target_step_(times(planes_.target_planes, planes_.target_pitch)),
        boxes_(product(planes_.boxes)),
        parts_(std::min(schedule.parts, boxes_)),
        team_(job.threads),
        workspace_(team_.size()) {}

  void run() { job_.pass == Pass::filter_gradient ? filter_gradient() : correlate(); }

 private:
  struct Workspace {
    Buffer<T> source, target;
    Lookahead lookahead;
    Runs packed;  // The source is zero outside these.
  };

  // Target planes whose taps have the same offsets, and so can be rows of one product.
  struct Family {
    Indices taps;  // [plane][tap]
    Indices source_rows, target_rows;
    Index planes = 0, taps_per_plane = 0;
    const T* weights = nullptr;  // [group][target channel][plane] [source channel][tap]
    Index weights_row = 0;
    Buffer<T> packed;
  };

  void correlate() {
    if (leaves_gaps()) fill_with_bias();
    const std::vector<Family> families = make_families();
    const Indices channel_rows = multiples(target_chunk_, target_.channel_stride / sizeof(T));
    const Index chunks = ceil_div(target_.channels, target_chunk_), units = job_.groups * chunks;
    // Sharing out a box's channels repeats its packing, which groups do not have in common anyway.
    const Index wanted = team_.size() > 1 ? ceil_div(6 * team_.size(), boxes_) : 1;
    const Index shares = std::min(wanted, units);
    team_.run(boxes_ * shares, [&](Index item, int member) {
      const Planes::Box box = planes_.box_at(item / shares);
      const Runs reads = planes_.runs(box, source_, true),
                 writes = planes_.runs(box, target_, false);
      Workspace& own = workspace_[member];
      const Index size = times(source_chunk_, source_step_);
      if (!reads.fills_the_same(own.packed)) own.source.zeros(size), own.packed = reads;
      T* const source = own.source.data();
      // A box that lies in the result as it does in a plane is summed there.
      const bool in_place = writes.is_plain(box.length, sizeof(T)) && target_.item == sizeof(T) &&
                            planes_.target_planes == 1;
      T* const planes = own.target.reserve(in_place ? 0 : times(target_chunk_, target_step_));
      const Index share = item % shares, begin = units * share / shares;
      for (Index unit = begin; unit < units * (share + 1) / shares; ++unit) {
        const Index group = unit / chunks, first = unit % chunks * target_chunk_;
        const Index count = std::min(target_chunk_, target_.channels - first);
        const bool is_packed = source_chunk_ == source_.channels && unit > begin && first > 0;
        T* const target =
            in_place ? reinterpret_cast<T*>(target_.channel(group, first) + writes.runs[0].bytes)
                     : planes;
        const T* const bias = in_place && job_.bias ? static_cast<const T*>(job_.bias) +
                                                          group * target_.channels + first
                                                    : nullptr;
        for (Index from = 0; from < source_.channels; from += source_chunk_) {
          Team::check_interruption();
          const Index depth = std::min(source_chunk_, source_.channels - from);
          if (!is_packed) pack(source_, group, from, depth, reads, source, source_step_);
          Lookahead& lookahead = own.lookahead;
          if (const Index next = from + depth; next < source_.channels) {
            expect(source_, group, next, std::min(depth, source_.channels - next), reads,
                   lookahead);
          } else {
            if (!in_place) expect(target_, group, first, count, writes, lookahead);
            if (Array other = target_; (other.data = const_cast<char*>(job_.epilogue.other)))
              expect(other, group, first, count, writes, lookahead);
            const bool has_next = unit + 1 == units && item + 1 < boxes_ * shares;
            if (in_place && unit + 1 < units && first + count < target_.channels)
              expect(target_, group, first + count,
                     std::min(count, target_.channels - first - count), writes, lookahead);
            if (has_next && reads.runs.size() <= 16) {
              const Planes::Box coming = planes_.box_at(item / shares + 1);
              expect(source_, 0, 0, source_chunk_, planes_.runs(coming, source_, true), lookahead);
              if (in_place)
                expect(target_, 0, 0, target_chunk_, planes_.runs(coming, target_, false),
                       lookahead);
            }
          }
          for (const Family& family : families) {
            const T* weights =
                family.weights + from * family.taps_per_plane +
                (group * target_.channels + first) * family.planes * family.weights_row;
            lookahead.multiply(kernels_,
                               {count * family.planes, box.length, depth * family.taps_per_plane,
                                weights, family.weights_row, 1, source, family.source_rows.data(),
                                target, (in_place ? channel_rows : family.target_rows).data(),
                                from > 0, from + depth == source_.channels ? bias : nullptr},
                               depth * std::max(planes_.source_planes, family.taps_per_plane / 2));
          }
        }
        unpack(group, first, count, writes, in_place ? nullptr : planes);
      }
    });
  }

  void filter_gradient() {
    const Index row = source_.channels * job_.taps;
    const PartialSums<T> partial(job_, parts_);
    Indices source_rows = multiples(source_chunk_, source_step_);
    extend(source_rows, job_.taps, [&](Index tap) { return planes_.tap_source[tap]; });
    // Groups share an item, and so the listing of a box's runs, as far as that leaves enough items.
    const Index chunks = ceil_div(source_.channels, source_chunk_),
                units = ceil_div(target_.channels, target_chunk_) * chunks;
    const Index shares = std::min(job_.groups, ceil_div(6 * team_.size(), parts_ * units));
    team_.run(parts_ * units * shares, [&](Index item, int member) {
      const Index share = item % shares, unit = item / shares % units, part = item / shares / units;
      const Index first = unit / chunks * target_chunk_, from = unit % chunks * source_chunk_;
      const Index count = std::min(target_chunk_, target_.channels - first);
      const Index depth = std::min(source_chunk_, source_.channels - from);
      const Index begin = boxes_ * part / parts_;
      for (Index number = begin; number < boxes_ * (part + 1) / parts_; ++number) {
        Team::check_interruption();
        const Planes::Box box = planes_.box_at(number);
        const Runs sources = planes_.runs(box, source_, true),
                   targets = planes_.runs(box, target_, false);
        T* const source = workspace_[member].source.zeros(times(depth, source_step_));
        T* const target = workspace_[member].target.zeros(times(count, target_step_));
        for (Index group = job_.groups * share / shares; group < job_.groups * (share + 1) / shares;
             ++group) {
          T* const sums =
              partial[part] + (group * target_.channels + first) * row + from * job_.taps;
          for (Index i = 0; number == begin && i < count; ++i)
            std::fill_n(sums + i * row, depth * job_.taps, T(0));
          pack(source_, group, from, depth, sources, source, source_step_);
          pack(target_, group, first, count, targets, target, target_step_);
          kernels_.dots({count, depth * job_.taps, box.length, target, target_step_, source,
                         source_rows.data(), sums, row});
        }
      }
    });
    partial.add_up(team_);
  }

  static void expect(const Array& array, Index group, Index first, Index count, const Runs& runs,
                     Lookahead& lookahead) {
    for (const Runs::Run& run : runs.runs)
      lookahead.expect(array.channel(group, first) + run.bytes, run.count * runs.pixel_stride,
                       count, array.channel_stride);
  }

  void pack(const Array& array, Index group, Index first, Index count, const Runs& runs, T* planes,
            Index step) const {
    for (Index i = 0; i < count; ++i) {
      char* const channel = array.channel(group, first + i);
      for (const Runs::Pixel& pixel : runs.pixels)
        planes[i * step + pixel.place] = *reinterpret_cast<const T*>(channel + pixel.bytes);
      for (const Runs::Run& run : runs.runs) {
        if (i + 1 < count)
          prefetch(channel + array.channel_stride + run.bytes, run.count * runs.pixel_stride);
        kernels_.split({channel + run.bytes, array.item, runs.pixel_stride, run.count,
                        planes + i * step + run.place, runs.pitch, runs.ways, run.phase});
      }
    }
  }

  // Without planes, the sums are there already.
  void unpack(Index group, Index first, Index count, const Runs& runs, T* planes) const {
    Epilogue<T> epilogue(job_);
    for (Index i = 0; i < count; ++i) {
      char* const channel = target_.channel(group, first + i);
      const T bias = job_.bias_of<T>(group, first + i);
      for (const Runs::Pixel& pixel : runs.pixels)
        *reinterpret_cast<T*>(channel + pixel.bytes) =
            planes[i * target_step_ + pixel.place] + bias;
      for (size_t n = 0; epilogue && n < runs.pixels.size(); ++n)
        epilogue.add(channel + runs.pixels[n].bytes, 1, sizeof(T));
      for (const Runs::Run& run : runs.runs) {
        if (planes)
          kernels_.merge({channel + run.bytes, target_.item, runs.pixel_stride, run.count,
                          planes + i * target_step_ + run.place, runs.pitch, runs.ways, run.phase},
                         bias);
        epilogue.add(channel + run.bytes, run.count, runs.pixel_stride);
      }
    }
  }

  // Phases that no tap reaches have no planes.
  bool leaves_gaps() const {
    return !std::all_of(planes_.axes.begin(), planes_.axes.end(),
                        [](const PlaneAxis& axis) { return axis.target.has_every_phase(); });
  }

  void fill_with_bias() {
    const Index channels = job_.groups * target_.channels;
    Index length = 1;
    for (size_t i = 1; i < job_.axes.size(); ++i) length *= job_.axes[i].fine;
    team_.run(job_.axes[0].fine * channels, [&](Index item, int) {
      T values[256];
      std::fill_n(values, 256, job_.bias_of<T>(0, item % channels));
      for (Index i = 0; i < length; i += 256)
        kernels_.store(values, std::min<Index>(256, length - i),
                       target_.data + (item * length + i) * target_.item, target_.item,
                       target_.item);
      Epilogue<T>(job_).add(target_.data + item * length * target_.item, length, target_.item);
    });
  }

  std::vector<Family> make_families() {
    std::vector<Indices> taps(planes_.target_planes), offsets(planes_.target_planes);
    for (Index tap = 0; tap < job_.taps; ++tap) {
      taps[planes_.tap_target[tap]].push_back(tap);
      offsets[planes_.tap_target[tap]].push_back(planes_.tap_source[tap]);
    }
    std::map<Indices, Indices> planes_with;
    for (Index plane = 0; plane < planes_.target_planes; ++plane)
      planes_with[offsets[plane]].push_back(plane);
    std::vector<Family> families;
    for (const auto& entry : planes_with) {
      const Indices &shared = entry.first, &planes = entry.second;
      Family& family = families.emplace_back();
      family.planes = planes.size(), family.taps_per_plane = shared.size();
      for (Index plane : planes)
        family.taps.insert(family.taps.end(), taps[plane].begin(), taps[plane].end());
      family.source_rows = multiples(source_chunk_, source_step_);
      extend(family.source_rows, shared.size(), [&](Index tap) { return shared[tap]; });
      family.target_rows = multiples(target_chunk_, target_step_);
      extend(family.target_rows, planes.size(),
             [&](Index i) { return planes[i] * planes_.target_pitch; });
      family.weights_row = source_.channels * family.taps_per_plane;
      family.weights = reinterpret_cast<const T*>(job_.W);
    }
    // A convolution's W is in that order already.
    if (job_.pass == Pass::deconvolution || job_.W_item != sizeof(T)) pack_weights(families);
    return families;
  }

  void pack_weights(std::vector<Family>& families) {
    for (Family& family : families)
      family.weights = family.packed.reserve(
          times(job_.groups * target_.channels * family.planes, family.weights_row));
    // Several target channels at a time, so as to use whole cache lines of a deconvolution's W.
    const bool upward = job_.pass == Pass::deconvolution;
    const Index together = upward ? ceil_div(32, job_.taps) : 1,
                chunks = ceil_div(target_.channels, together);
    team_.run(job_.groups * chunks, [&](Index item, int member) {
      const Index group = item / chunks, first = item % chunks * together;
      const Index count = std::min(together, target_.channels - first), span = count * job_.taps;
      T* const filters = workspace_[member].source.reserve(times(source_.channels, span));
      for (Index from = 0; from < source_.channels; ++from)
        kernels_.load(upward ? job_.W + job_.filter_bytes(group, from, first)
                             : job_.W + job_.filter_bytes(group, first, from),
                      job_.W_item, job_.W_item, span, filters + from * span);
      for (const Family& family : families)
        for (Index row = 0; row < count * family.planes; ++row) {
          T* const to =
              family.packed.data() +
              ((group * target_.channels + first) * family.planes + row) * family.weights_row;
          const Index width = family.taps_per_plane;
          for (Index tap = 0; tap < width; ++tap) {
            const T* const column = filters + row / family.planes * job_.taps +
                                    family.taps[row % family.planes * width + tap];
            for (Index from = 0; from < source_.channels; ++from)
              to[from * width + tap] = column[from * span];
          }
        }
    });
  }

  const Job& job_;
  const Kernels<T>& kernels_;
  const Planes planes_;
  const Array &source_, &target_;
  const Index source_chunk_, target_chunk_;
  const Index source_step_, target_step_;  // between channels' planes
  const Index boxes_, parts_;
  Team team_;
  std::vector<Workspace> workspace_;
};
