// Plain loops, for a layer so tiny that any other method would still be setting up when they end.
#pragma once

#include "epilogue.hpp"
#include "finiteness.hpp"

template <class T>
class Loops {
 public:
  explicit Loops(const Job& job) : job_(job) {
    require(job.coarse.item == sizeof(T) && job.fine.item == sizeof(T) && job.W_item == sizeof(T),
            "plain loops take only the type of their sums");
  }

  void run(Finiteness& gradient) {
    const bool is_gradient = job_.pass == Pass::filter_gradient;
    T* const result = reinterpret_cast<T*>(is_gradient ? job_.W : job_.target().data);
    Index pixels = 1;
    for (size_t i = 1; i < job_.axes.size(); ++i)
      pixels *= job_.pass == Pass::convolution ? job_.axes[i].coarse : job_.axes[i].fine;
    const Index channels = job_.groups * job_.target().channels,
                maps = job_.axes[0].fine * channels;
    if (is_gradient) std::memset(result, 0, job_.filter_bytes(job_.groups, 0, 0));
    for (Index map = 0; !is_gradient && map < maps; ++map)
      std::fill_n(result + map * pixels, pixels, job_.bias_of<T>(0, map % channels));
    descend(0, 0, 0, 0);
    if (is_gradient)
      return gradient.check(result, job_.filter_bytes(job_.groups, 0, 0) / sizeof(T));
    Epilogue<T>(job_).add(job_.target().data, maps * pixels, sizeof(T));
  }

 private:
  // Over the taps and pixels of one axis, from offsets that the outer axes have given.
  void descend(size_t i, Index tap, Index coarse, Index fine) {
    const Axis& axis = job_.axes[i];
    const Index coarse_step = job_.coarse.strides[i], fine_step = job_.fine.strides[i];
    for (Index t = 0; t < axis.kernel; ++t) {
      Index first = 0, stop = axis.coarse;
      const Index origin = t * axis.dilate - axis.pad, own = tap * axis.kernel + t;
      while (first < stop && origin + first * axis.stride < 0) ++first;
      while (first < stop && origin + (stop - 1) * axis.stride >= axis.fine) --stop;
      for (Index n = first; n < stop; ++n) {
        const Index at_coarse = coarse + n * coarse_step;
        const Index at_fine = fine + (origin + n * axis.stride) * fine_step;
        if (i + 1 == job_.axes.size()) {
          row(own, at_coarse, at_fine, stop - first, coarse_step,
              stop - first > 1 ? axis.stride * fine_step : 0);
          break;
        }
        descend(i + 1, own, at_coarse, at_fine);
      }
    }
  }

  void row(Index tap, Index coarse, Index fine, Index count, Index coarse_step, Index fine_step) {
    T* weight = reinterpret_cast<T*>(job_.W) + tap;
    for (Index group = 0; group < job_.groups; ++group)
      for (Index c = 0; c < job_.coarse.channels; ++c)
        for (Index f = 0; f < job_.fine.channels; ++f, weight += job_.taps) {
          char *small = job_.coarse.channel(group, c) + coarse,
               *large = job_.fine.channel(group, f) + fine;
          const T factor = *weight;
          T sum = 0;
#pragma GCC unroll 1
          for (Index n = 0; n < count; ++n) {
            T &a = *reinterpret_cast<T*>(small + n * coarse_step),
              &b = *reinterpret_cast<T*>(large + n * fine_step);
            if (job_.pass == Pass::convolution) a += factor * b;
            else if (job_.pass == Pass::deconvolution) b += factor * a;
            else sum += a * b;
          }
          if (job_.pass == Pass::filter_gradient) *weight += sum;
        }
  }

  const Job& job_;
};
