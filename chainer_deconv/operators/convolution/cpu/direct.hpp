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
  // Where a box lies in the two arrays.
  struct Place {
    Index number = -1, length = 0;
    Runs reads, writes;
    bool is_in_place =
        false;  // If it lies in the result as it does in a plane, it is summed there.
  };

  struct alignas(128) Workspace {
    Buffer<T> source, target;
    Lookahead lookahead;
    Place place, coming;
    Index packed_group = -1;  // whose every channel the source holds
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

  // Some channels of the target, in one box.
  struct Unit {
    Index box, group, first, count;
  };

  Unit unit_at(Index number) const {
    const Index chunks = ceil_div(target_.channels, target_chunk_),
                first = number % chunks * target_chunk_;
    return {number / chunks / job_.groups, number / chunks % job_.groups, first,
            std::min(target_chunk_, target_.channels - first)};
  }

  Place place_of(Index number) const {
    const Planes::Box box = planes_.box_at(number);
    Place found{number, box.length, planes_.runs(box, source_, true),
                planes_.runs(box, target_, false)};
    found.is_in_place = found.writes.is_plain(box.length, sizeof(T)) && target_.item == sizeof(T) &&
                        planes_.target_planes == 1;
    return found;
  }

  void correlate() {
    if (leaves_gaps()) fill_with_bias();
    const std::vector<Family> families = make_families();
    const Indices channel_rows = multiples(target_chunk_, target_.channel_stride / sizeof(T));
    const Index units = boxes_ * job_.groups * ceil_div(target_.channels, target_chunk_);
    const Index items = std::min<Index>(units, 64 * team_.size());
    team_.run(items, [&](Index item, int member) {
      Workspace& own = workspace_[member];
      for (Index number = units * item / items; number < units * (item + 1) / items; ++number) {
        const Unit unit = unit_at(number), next = unit_at(std::min(number + 1, units - 1));
        if (unit.box != own.place.number) enter(unit.box, own);
        if (next.box != unit.box) own.coming = place_of(next.box);
        complete(unit, next, families, channel_rows, own);
      }
    });
  }

  // What no run covers must be zero. Most boxes have the same runs as the one before.
  void enter(Index box, Workspace& own) const {
    if (own.coming.number != box) own.coming = place_of(box);
    if (!own.coming.reads.fills_the_same(own.place.reads))
      own.source.zeros(times(source_chunk_, source_step_));
    std::swap(own.place, own.coming);
    own.packed_group = -1;
  }

  void complete(const Unit& unit, const Unit& next, const std::vector<Family>& families,
                const Indices& channel_rows, Workspace& own) const {
    const auto [_, group, first, count] = unit;
    const Place& place = own.place;
    const Index channel = group * target_.channels + first;
    T* const source = own.source.data();
    T* const sums =
        place.is_in_place
            ? reinterpret_cast<T*>(target_.channel(group, first) + place.writes.runs[0].bytes)
            : own.target.reserve(times(target_chunk_, target_step_));
    const T* const bias =
        place.is_in_place && job_.bias ? static_cast<const T*>(job_.bias) + channel : nullptr;
    for (Index from = 0, depth; from < source_.channels; from += depth) {
      Team::check_interruption();
      depth = std::min(source_chunk_, source_.channels - from);
      if (own.packed_group != group)
        pack(source_, group, from, depth, place.reads, source, source_step_);
      if (depth == source_.channels) own.packed_group = group;
      const Index rest = source_.channels - from - depth;
      if (rest)
        expect(source_, group, from + depth, std::min(depth, rest), place.reads, own.lookahead);
      else expect_after(unit, next, own);
      for (const Family& family : families) {
        const T* weights = family.weights + from * family.taps_per_plane +
                           channel * family.planes * family.weights_row;
        own.lookahead.multiply(
            kernels_,
            {count * family.planes, place.length, depth * family.taps_per_plane, weights,
             family.weights_row, 1, source, family.source_rows.data(), sums,
             (place.is_in_place ? channel_rows : family.target_rows).data(), from > 0,
             rest ? nullptr : bias},
            depth * std::max(planes_.source_planes, family.taps_per_plane / 2));
      }
    }
    unpack(group, first, count, place.writes, place.is_in_place ? nullptr : sums);
  }

  // The memory that is used between a unit's last product and the end of the next one's first.
  void expect_after(const Unit& unit, const Unit& next, Workspace& own) const {
    const Place &place = own.place, &coming = next.box == unit.box ? place : own.coming;
    if (!place.is_in_place)
      expect(target_, unit.group, unit.first, unit.count, place.writes, own.lookahead);
    if (Array other = target_; (other.data = const_cast<char*>(job_.epilogue.other)))
      expect(other, unit.group, unit.first, unit.count, place.writes, own.lookahead);
    if (coming.is_in_place)
      expect(target_, next.group, next.first, next.count, coming.writes, own.lookahead);
    if (next.box != unit.box || next.group != own.packed_group)
      expect(source_, next.group, 0, source_chunk_, coming.reads, own.lookahead);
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
