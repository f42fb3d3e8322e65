// The direct method: vectors run along the pixels, so it suits any number of channels.
#pragma once

#include <map>

#include "epilogue.hpp"
#include "finiteness.hpp"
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
        is_light_(source_.channels * target_.channels * job.taps <
                  28 * (source_.channels * planes_.source_planes +
                        target_.channels * planes_.target_planes)),
        team_(job.threads),
        workspace_(team_.size()) {}

  void run(Finiteness& gradient) {
    job_.pass == Pass::filter_gradient ? filter_gradient(gradient) : correlate();
  }

 private:
  // A box in one of the two arrays.
  struct Region {
    const Array* array = nullptr;
    std::shared_ptr<const Runs> runs = {};
    Index corner = 0;

    char* channel(Index group, Index index) const { return array->channel(group, index) + corner; }
  };

  struct Place {
    Index number = -1, length = 0;
    Region reads = {}, writes = {};
  };

  struct alignas(128) Workspace {
    Buffer<T> source, target;
    Lookahead lookahead;
    std::map<Index, Place> kinds;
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

  Place place_of(Index number, Workspace& own) const {
    const Planes::Box box = planes_.box_at(number);
    if (own.kinds.size() > 10) own.kinds.clear();
    Place& known = own.kinds[planes_.kind_of(box)];
    if (known.number < 0)
      known = {number,
               box.length,
               {&source_, std::make_shared<Runs>(planes_.runs(box, source_, true))},
               {&target_, std::make_shared<Runs>(planes_.runs(box, target_, false))}};
    known.number = number;
    known.reads.corner = planes_.corner(box, source_, true);
    known.writes.corner = planes_.corner(box, target_, false);
    return known;
  }

  // Whether the last product writes to the result itself.
  bool is_in_place(const Place& place) const {
    return place.writes.runs->has_pieces() && planes_.target_planes == 1;
  }

  // Short products cannot hide the fetching of the next unit. Long runs then fetch their own
  // sequel, so many elements ahead. Otherwise this is 0.
  Index ahead(const Region& region) const {
    const Runs& runs = *region.runs;
    const Index span = runs.spans.empty() ? 0 : runs.spans[0].size();
    const bool is_long = span >= 8192 || (span == region.array->channel_stride && boxes_ > 1);
    return is_light_ && is_long && runs.has_pieces() ? 4096 / sizeof(T) : 0;
  }

  void correlate() {
    if (leaves_gaps()) fill_with_bias();
    const std::vector<Family> families = make_families();
    const Index units = boxes_ * job_.groups * ceil_div(target_.channels, target_chunk_);
    const Index items = std::min<Index>(units, 64 * team_.size());
    team_.run(items, [&](Index item, int member) {
      Workspace& own = workspace_[member];
      for (Index number = units * item / items; number < units * (item + 1) / items; ++number) {
        const Unit unit = unit_at(number), next = unit_at(std::min(number + 1, units - 1));
        if (unit.box != own.place.number) enter(unit.box, own);
        if (next.box != unit.box) own.coming = place_of(next.box, own);
        complete(unit, next, families, own);
      }
    });
  }

  void enter(Index box, Workspace& own) const {
    if (own.coming.number != box) own.coming = place_of(box, own);
    if (own.coming.reads.runs != own.place.reads.runs)
      prepare(own.source, times(source_chunk_, source_step_), own.coming.reads);
    std::swap(own.place, own.coming);
    own.packed_group = -1;
  }

  // What no run covers must be zero.
  static T* prepare(Buffer<T>& planes, Index count, const Region& region) {
    return region.runs->has_pieces() ? planes.reserve(count) : planes.zeros(count);
  }

  void complete(const Unit& unit, const Unit& next, const std::vector<Family>& families,
                Workspace& own) const {
    const auto [_, group, first, count] = unit;
    const Place& place = own.place;
    const Index channel = group * target_.channels + first;
    T *const source = own.source.data(), *const sums =
                                             own.target.reserve(times(target_chunk_, target_step_));
    const T* const bias = job_.bias ? static_cast<const T*>(job_.bias) + channel : nullptr;
    const Box<T> result = box_of(place.writes, group, first, count, sums, target_step_);
    for (Index from = 0, depth; from < source_.channels; from += depth) {
      Team::check_interruption();
      depth = std::min(source_chunk_, source_.channels - from);
      if (own.packed_group != group) pack(place.reads, group, from, depth, source, source_step_);
      if (depth == source_.channels) own.packed_group = group;
      const Index rest = source_.channels - from - depth;
      if (rest) expect(place.reads, group, from + depth, std::min(depth, rest), own);
      else expect_after(unit, next, own);
      const bool completes = !rest && is_in_place(place);
      for (const Family& family : families) {
        const T* weights = family.weights + from * family.taps_per_plane +
                           channel * family.planes * family.weights_row;
        own.lookahead.multiply(kernels_,
                               {count * family.planes, place.length, depth * family.taps_per_plane,
                                weights, family.weights_row, 1, source, family.source_rows.data(),
                                sums, family.target_rows.data(), from > 0,
                                completes ? bias : nullptr, completes ? result : Box<T>{}},
                               depth * std::max(planes_.source_planes, family.taps_per_plane / 2));
      }
    }
    const bool has_pieces = place.writes.runs->has_pieces();
    if (has_pieces && !is_in_place(place)) kernels_.unpack(result, bias);
    if (!has_pieces || job_.epilogue.formula)
      unpack(place.writes, group, first, count, has_pieces ? nullptr : sums);
  }

  // The memory that is used between a unit's last product and the end of the next one's first.
  void expect_after(const Unit& unit, const Unit& next, Workspace& own) const {
    const Place &place = own.place, &coming = next.box == unit.box ? place : own.coming;
    if (!is_in_place(place)) expect(place.writes, unit.group, unit.first, unit.count, own);
    if (Region other = place.writes; job_.to_other())
      other.corner += job_.to_other(), expect(other, unit.group, unit.first, unit.count, own);
    if (is_in_place(coming)) expect(coming.writes, next.group, next.first, next.count, own);
    if (next.box != unit.box || next.group != own.packed_group)
      expect(coming.reads, next.group, 0, source_chunk_, own);
  }

  void filter_gradient(Finiteness& gradient) {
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
        Workspace& own = workspace_[member];
        const Place place = place_of(number, own);
        T* const source = prepare(own.source, times(depth, source_step_), place.reads);
        T* const target = prepare(own.target, times(count, target_step_), place.writes);
        for (Index group = job_.groups * share / shares; group < job_.groups * (share + 1) / shares;
             ++group) {
          T* const sums =
              partial[part] + (group * target_.channels + first) * row + from * job_.taps;
          for (Index i = 0; number == begin && i < count; ++i)
            std::fill_n(sums + i * row, depth * job_.taps, T(0));
          pack(place.reads, group, from, depth, source, source_step_);
          pack(place.writes, group, first, count, target, target_step_);
          kernels_.dots({count, depth * job_.taps, place.length, target, target_step_, source,
                         source_rows.data(), sums, row});
          if (number + 1 == boxes_ * (part + 1) / parts_)
            gradient.check(sums, depth * job_.taps, count, row);
        }
      }
    });
    partial.add_up(team_);
  }

  void expect(const Region& region, Index group, Index first, Index count, Workspace& own) const {
    if (ahead(region)) return;
    for (const Interval& span : region.runs->spans)
      own.lookahead.expect(region.channel(group, first) + span.first, span.size(), count,
                           region.array->channel_stride);
  }

  Box<T> box_of(const Region& region, Index group, Index first, Index count, T* planes,
                Index step) const {
    const Runs& runs = *region.runs;
    return {reinterpret_cast<T*>(region.channel(group, first)),
            planes,
            count,
            region.array->channel_stride / Index(sizeof(T)),
            step,
            runs.pitch,
            runs.ways,
            runs.as_pieces(),
            ahead(region)};
  }

  void pack(const Region& region, Index group, Index first, Index count, T* planes,
            Index step) const {
    const Runs& runs = *region.runs;
    const Array& array = *region.array;
    if (runs.has_pieces()) return kernels_.pack(box_of(region, group, first, count, planes, step));
    for (Index i = 0; i < count; ++i) {
      char* const channel = region.channel(group, first + i);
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
  void unpack(const Region& region, Index group, Index first, Index count, T* planes) const {
    const Runs& runs = *region.runs;
    Epilogue<T> epilogue(job_);
    for (Index i = 0; i < count; ++i) {
      char* const channel = region.channel(group, first + i);
      const T bias = job_.bias_of<T>(group, first + i);
      for (const Runs::Pixel& pixel : runs.pixels)
        *reinterpret_cast<T*>(channel + pixel.bytes) =
            planes[i * target_step_ + pixel.place] + bias;
      for (size_t n = 0; planes && n < runs.runs.size(); ++n) {
        const Runs::Run& run = runs.runs[n];
        kernels_.merge({channel + run.bytes, target_.item, runs.pixel_stride, run.count,
                        planes + i * target_step_ + run.place, runs.pitch, runs.ways, run.phase},
                       bias);
      }
      for (const Interval& span : runs.spans)
        epilogue.add(channel + span.first, span.size() / runs.pixel_stride, runs.pixel_stride);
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
  const bool is_light_;  // with few products for each number that is moved
  Team team_;
  std::vector<Workspace> workspace_;
};
