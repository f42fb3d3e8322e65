// The direct method's view of a job: on the planes of the stride phases, every tap is a shift.
//
// A box of pixels is laid out flat, with a halo after each axis. A plane holds, for one channel,
// the array's pixels `origin + step * pixel`. Then one fixed offset for each tap serves the whole
// box.
#pragma once

#include "devices/cpu/src/buffer.hpp"
#include "runs.hpp"

// How one axis of an array is cut into planes.
struct Cut {
  Index size, step;
  Indices origins;

  bool holds(Index first, Index count) const {
    const auto [least, most] = std::minmax_element(origins.begin(), origins.end());
    return *least + first * step >= 0 && *most + (first + count - 1) * step < size;
  }

  bool has_every_phase() const {
    for (size_t i = 1; i < origins.size(); ++i)
      if (origins[i] != origins[0] + Index(i)) return false;
    return Index(origins.size()) == step;
  }
};

// Tap t adds source plane source_plane[t], shifted by shift[t], to target plane target_plane[t].
struct PlaneAxis {
  Cut source, target;
  Indices source_plane, shift, target_plane;
  Index pixels, halo;

  // An axis that is `unfolded` has a source plane for each tap and no halo, for wide dilations.
  PlaneAxis(const Axis& axis, bool upward, bool unfolded) {
    const Index s = axis.stride;
    Indices phases;
    for (Index t = 0; t < axis.kernel; ++t) phases.push_back(t * axis.dilate % s);
    Indices distinct = phases;
    std::sort(distinct.begin(), distinct.end());
    distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());

    const Index first = upward ? axis.pad / s : 0, furthest = (axis.kernel - 1) * axis.dilate / s;
    pixels = upward ? (axis.fine - 1 + axis.pad) / s + 1 - first : axis.coarse;
    halo = unfolded ? 0 : furthest;
    Cut coarse{axis.coarse, 1, {upward ? first - furthest : 0}}, fine{axis.fine, s, {}};
    for (Index phase : distinct) fine.origins.push_back(first * s + phase - axis.pad);
    source = upward ? coarse : fine, target = upward ? fine : coarse;

    Indices own_origins;
    for (Index t = 0; t < axis.kernel; ++t) {
      const Index plane =
          std::lower_bound(distinct.begin(), distinct.end(), phases[t]) - distinct.begin();
      const Index phase_tap = t * axis.dilate / s,
                  moved = upward ? furthest - phase_tap : phase_tap;
      target_plane.push_back(upward ? plane : 0);
      shift.push_back(unfolded ? 0 : moved);
      const Index origin = source.origins[upward ? 0 : plane] + moved * source.step;
      if (own_origins.empty() || own_origins.back() != origin) own_origins.push_back(origin);
      source_plane.push_back(unfolded ? own_origins.size() - 1 : upward ? 0 : plane);
    }
    if (unfolded) source.origins = own_origins;
  }
};

class Planes {
 public:
  std::vector<PlaneAxis> axes;
  Indices box, boxes;                  // on each axis: pixels in a box, and boxes
  Index source_planes, target_planes;  // for each channel
  Index source_pitch, target_pitch;    // of a plane
  Indices tap_source, tap_target;      // for each tap of W: its offset, and its plane

  Planes(const Job& job, const Indices& pixels, const Indices& unfolded, Index lanes, Index panel,
         int item)
      : lanes_(lanes), item_(item) {
    Indices extents, source_counts, target_counts;
    for (size_t i = 0; i < job.axes.size(); ++i) {
      const PlaneAxis& axis =
          axes.emplace_back(job.axes[i], job.pass == Pass::deconvolution, unfolded[i]);
      boxes.push_back(ceil_div(axis.pixels, pixels[i]));
      box.push_back(ceil_div(axis.pixels, boxes[i]));
      if (i + 1 == job.axes.size() && boxes[i] > 1 &&
          box[i] >= 2 * panel)  // Rows fill whole tiles.
        box[i] = round_up(box[i], panel), boxes[i] = ceil_div(axis.pixels, box[i]);
      extents.push_back(box[i] + axis.halo);
      source_counts.push_back(axis.source.origins.size());
      target_counts.push_back(axis.target.origins.size());
    }
    strides_ = packed_strides(extents);
    source_planes = product(source_counts), target_planes = product(target_counts);
    source_pitch = spread_pitch(product(extents) + lanes - 1);  // A last vector may overrun.
    target_pitch = spread_pitch(box_at(0).length);
    source_steps_ = packed_strides(source_counts, source_pitch);
    target_steps_ = packed_strides(target_counts, target_pitch);
    tap_source = tap_target = {0};
    for (size_t i = 0; i < axes.size(); ++i) {
      const PlaneAxis& axis = axes[i];
      extend(tap_source, axis.shift.size(), [&](Index t) {
        return axis.source_plane[t] * source_steps_[i] + axis.shift[t] * strides_[i];
      });
      extend(tap_target, axis.shift.size(),
             [&](Index t) { return axis.target_plane[t] * target_steps_[i] / target_pitch; });
    }
  }

  struct Box {
    Indices start, size;
    Index length;  // flat, in whole vectors
  };

  Box box_at(Index number) const {
    Box found{unravel(number, boxes), box, 1};
    for (size_t i = 0; i < axes.size(); ++i) {
      found.start[i] *= box[i];
      found.size[i] = std::min(box[i], axes[i].pixels - found.start[i]);
      found.length += (found.size[i] - 1) * strides_[i];
    }
    found.length = round_up(found.length, lanes_);
    return found;
  }

  // Boxes of one kind have the same runs. Along each axis, those that meet no edge are alike.
  Index kind_of(const Box& at) const {
    Index kind = 0;
    for (size_t i = 0; i < axes.size(); ++i) {
      const bool is_inner = at.size[i] == box[i] &&
                            axes[i].source.holds(at.start[i], box[i] + axes[i].halo) &&
                            axes[i].target.holds(at.start[i], box[i]);
      kind = kind * (boxes[i] + 1) + (is_inner ? boxes[i] : at.start[i] / box[i]);
    }
    return kind;
  }

  // In bytes. It may lie outside the array.
  Index corner(const Box& at, const Array& array, bool of_source) const {
    Index bytes = 0;
    for (size_t i = 0; i < axes.size(); ++i)
      bytes += at.start[i] * (of_source ? axes[i].source : axes[i].target).step * array.strides[i];
    return bytes;
  }

  Runs runs(const Box& at, const Array& array, bool of_source) const {
    Indices bytes{0}, places{0};
    for (size_t i = 0;; ++i) {
      const Cut& cut = of_source ? axes[i].source : axes[i].target;
      const Index extent = at.size[i] + (of_source ? axes[i].halo : 0);
      const Index plane_step = (of_source ? source_steps_ : target_steps_)[i];
      const bool is_last = i + 1 == axes.size(), interleaved = cut.has_every_phase();
      const Index ways = interleaved ? cut.step : 1, step = interleaved ? 1 : cut.step;
      std::vector<Runs::Run> own;
      for (size_t plane = 0; plane < cut.origins.size(); plane += ways) {
        const Index origin = cut.origins[plane] + at.start[i] * cut.step;
        const Index first = std::max<Index>(ceil_div(-origin, step), 0);
        const Index stop = std::min(ceil_div(cut.size - origin, step), extent * ways);
        for (Index n = first; n < (is_last ? std::min(first + 1, stop) : stop); ++n)
          own.push_back(
              {(cut.origins[plane] + n * step) * array.strides[i],
               Index(plane + (is_last ? 0 : n % ways)) * plane_step + n / ways * strides_[i],
               stop - n, n % ways});
      }
      if (is_last) {
        Runs all{std::min(step, cut.size) * array.strides[i], ways, plane_step};
        all.runs.reserve(bytes.size() * own.size());
        for (size_t row = 0; row < bytes.size(); ++row)
          for (const Runs::Run& run : own)
            all.add({run.bytes + bytes[row], run.place + places[row], run.count, run.phase});
        if (array.item == item_)
          all.quicken(of_source ? source_planes : target_planes, lanes_, item_);
        return all;
      }
      extend(bytes, own.size(), [&](Index n) { return own[n].bytes; });
      extend(places, own.size(), [&](Index n) { return own[n].place; });
    }
  }

 private:
  Index lanes_;
  int item_;
  Indices strides_, source_steps_, target_steps_;
};
