// The depthwise method, for one channel in each group and a map that fits the cache. Vectors run
// along the groups, so short rows cost nothing.
#pragma once

#include "epilogue.hpp"
#include "kernels.hpp"
#include "partial_sums.hpp"

template <class T>
class Depthwise {
 public:
  // The batch is cut into `parts`, each with its own sum of the filter gradient.
  Depthwise(const Job& job, Index parts, const Kernels<T>& kernels)
      : job_(job), kernels_(kernels), parts_(std::min(parts, job.axes[0].coarse)) {
    Indices extents;
    for (const Axis* axis = &job.axes[1]; axis <= &job.axes.back(); ++axis) {
      const Index reach = (axis->coarse - 1) * axis->stride + (axis->kernel - 1) * axis->dilate + 1;
      extents.push_back(std::max(reach, axis->pad + axis->fine));
    }
    const Indices steps = packed_strides(extents, kernels.lanes);
    for (size_t i = 0; i < steps.size(); ++i) {
      const Axis& axis = job.axes[i + 1];
      extend(origins_, axis.coarse, [&](Index n) { return n * axis.stride * steps[i]; });
      extend(offsets_, axis.kernel, [&](Index n) { return n * axis.dilate * steps[i]; });
      extend(fine_places_, axis.fine, [&](Index n) { return (n + axis.pad) * steps[i]; });
    }
    padded_ = times(extents[0], steps[0]);
    packed_places_ = multiples(std::max<Index>(origins_.size(), job.taps), kernels.lanes);
  }

  void run() {
    const bool is_gradient = job_.pass == Pass::filter_gradient;
    const Index lanes = kernels_.lanes, batch = job_.axes[0].coarse;
    const Map coarse = map_of(job_.coarse, &Axis::coarse, packed_places_),
              fine = map_of(job_.fine, &Axis::fine, fine_places_);
    const PartialSums<T> partial(job_, is_gradient ? parts_ : 1);
    Team team(job_.threads);
    std::vector<Workspace> workspaces(team.size());
    team.run(ceil_div(job_.groups, lanes) * parts_, [&](Index item, int member) {
      const Index first = item / parts_ * lanes, part = item % parts_;
      Workspace& own = workspaces[member];
      const Windows<T> windows{job_.pass,
                               own.coarse.reserve(times(origins_.size(), lanes)),
                               own.fine.data() ? own.fine.data() : own.fine.zeros(padded_),
                               own.W.zeros(times(job_.taps, lanes)),
                               origins_.data(),
                               Index(origins_.size()),
                               offsets_.data(),
                               job_.taps};
      char* const W = is_gradient ? reinterpret_cast<char*>(partial[part]) : job_.W;
      const Lanes<T> filters{W + job_.filter_bytes(first, 0, 0),
                             job_.W_item,
                             job_.taps * job_.W_item,
                             job_.W_item,
                             std::min(lanes, job_.groups - first),
                             job_.taps,
                             windows.W,
                             packed_places_.data()};
      if (!is_gradient) kernels_.to_lanes(filters);
      for (Index n = batch * part / parts_; n < batch * (part + 1) / parts_; ++n) {
        Team::check_interruption();
        if (job_.pass != Pass::convolution) move(coarse, first, n, windows.coarse, false);
        if (job_.pass != Pass::deconvolution) move(fine, first, n, windows.fine, false);
        else own.fine.zeros(padded_);
        kernels_.depthwise(windows);
        if (job_.pass == Pass::convolution) move(coarse, first, n, windows.coarse, true);
        if (job_.pass == Pass::deconvolution) move(fine, first, n, windows.fine, true);
      }
      if (is_gradient) kernels_.from_lanes(filters, nullptr, {});
    });
    partial.add_up(team);
  }

 private:
  struct alignas(128) Workspace {
    Buffer<T> coarse, fine, W;
  };

  // One channel of one sample, as runs of evenly spaced pixels.
  struct Map {
    const Array& array;
    const Indices& places;
    Indices starts;  // in bytes
    Index length;
  };

  Map map_of(const Array& array, Index Axis::* size, const Indices& places) const {
    size_t outer = job_.axes.size() - 1;
    Map map{array, places, {0}, job_.axes[outer].*size};
    while (outer > 1 && array.strides[outer - 1] == map.length * array.strides.back())
      map.length *= job_.axes[--outer].*size;
    for (size_t i = 1; i < outer; ++i)
      extend(map.starts, job_.axes[i].*size, [&](Index n) { return n * array.strides[i]; });
    return map;
  }

  void move(const Map& map, Index first, Index sample, T* vectors, bool is_result) const {
    const Array& array = map.array;
    const T* const bias = job_.bias ? static_cast<const T*>(job_.bias) + first : nullptr;
    for (size_t run = 0; run < map.starts.size(); ++run) {
      const Lanes<T> lanes{array.channel(first, 0) + sample * array.strides[0] + map.starts[run],
                           array.item,
                           array.channel_stride,
                           array.strides.back(),
                           std::min(kernels_.lanes, job_.groups - first),
                           map.length,
                           vectors,
                           map.places.data() + run * map.length};
      if (!is_result) kernels_.to_lanes(lanes);
      else Epilogue<T>(job_).store(kernels_, lanes, bias);
    }
  }

  const Job& job_;
  const Kernels<T>& kernels_;
  const Index parts_;
  // In the padded fine map: where each window starts, each tap within one, and each pixel.
  Indices origins_{0}, offsets_{0}, fine_places_{0}, packed_places_;
  Index padded_;
};
