// Compute single outputs of a convolution or deconvolution from their windows alone.
#pragma once

#include <mutex>

#include "epilogue.hpp"
#include "windows.hpp"

template <class T>
class Redo {
 public:
  Redo(const Job& job, const std::vector<WindowAxis>& axes, const Kernels<T>& kernels)
      : job_(job),
        axes_(axes),
        kernels_(kernels),
        source_(job.source()),
        target_(job.target()),
        chunks_(ceil_div(target_.channels, chunk)),
        is_packed_(job.groups * chunks_) {}

  // For outputs whose windows hold only zeros, given by their offsets in a channel.
  void write_bias(Index group, const Indices& outputs) const {
    for (Index channel = 0; channel < target_.channels && !outputs.empty(); ++channel)
      write(group, channel, outputs, [](size_t) { return T(0); });
  }

  // Each output has an index for each axis.
  void compute(Index group, const std::vector<Indices>& outputs) {
    if (outputs.empty()) return;
    std::call_once(is_laid_out_, [&] { lay_out(); });
    std::vector<std::vector<const Indices*>> by_phase(phases_.size());
    for (const Indices& at : outputs) {
      Index phase = 0;
      for (size_t i = 0; i < at.size(); ++i)
        phase = phase * axes_[i].period() + (at[i] + axes_[i].axis.pad) % axes_[i].period();
      by_phase[phase].push_back(&at);
    }
    for (size_t phase = 0; phase < phases_.size(); ++phase)
      for (size_t first = 0; first < by_phase[phase].size(); first += together)
        compute(group, phases_[phase], by_phase[phase].data() + first,
                std::min<Index>(together, by_phase[phase].size() - first));
  }

 private:
  static constexpr Index chunk = 12, together = 16;

  // A packed row of W has, for each phase, [tap of the phase][source channel].
  struct Phase {
    Index start = 0, length = 0, taps = 0;
  };

  void lay_out() {
    tap_phases_ = {0};
    Index phases = 1;
    for (const WindowAxis& axis : axes_) {
      for (Index& phase : tap_phases_) phase *= axis.period();
      extend(tap_phases_, axis.axis.kernel, [&](Index tap) { return tap % axis.period(); });
      phases *= axis.period();
    }
    phases_.resize(phases);
    for (Index phase : tap_phases_) tap_places_.push_back(phases_[phase].taps++ * source_.channels);
    for (Phase& phase : phases_) {
      phase.start = pitch_;
      pitch_ += phase.length = round_up(phase.taps * source_.channels, kernels_.lanes);
    }
    packed_.reserve(times(job_.groups * target_.channels, pitch_));
  }

  void pack(Index group, Index first, Index count) const {
    T* const rows = packed_.data() + (group * target_.channels + first) * pitch_;
    std::fill_n(rows, count * pitch_, T(0));
    const bool upward = job_.pass == Pass::deconvolution;
    const Index step = (upward ? target_.channels : 1) * job_.taps * job_.W_item;
    for (Index row = 0; row < count; ++row)
      for (Index tap = 0; tap < job_.taps; ++tap)
        kernels_.load(
            job_.W + job_.filter_bytes(group, upward ? 0 : first + row, upward ? first + row : 0) +
                tap * job_.W_item,
            job_.W_item, step, source_.channels,
            rows + row * pitch_ + phases_[tap_phases_[tap]].start + tap_places_[tap]);
  }

  void compute(Index group, const Phase& phase, const Indices* const* outputs, Index count) {
    Team::check_interruption();
    Buffer<T> inputs(nullptr);
    inputs.zeros(times(count, phase.length));
    Indices offsets(count);
    for (Index row = 0; row < count; ++row) {
      Indices bytes{0}, taps{0};
      for (size_t i = 0; i < axes_.size(); ++i) {
        const Index at = (*outputs[row])[i];
        const Interval window = axes_[i].window(at);
        for (Index& tap : taps) tap *= axes_[i].axis.kernel;
        extend(taps, window.size(), [&](Index n) { return axes_[i].tap(at, window.first + n); });
        extend(bytes, window.size(),
               [&](Index n) { return (window.first + n) * source_.strides[i]; });
        offsets[row] += at * target_.strides[i];
      }
      for (size_t i = 0; i < taps.size(); ++i)
        kernels_.load(source_.channel(group, 0) + bytes[i], source_.item, source_.channel_stride,
                      source_.channels, inputs.data() + row * phase.length + tap_places_[taps[i]]);
    }
    const Indices rows = multiples(chunk, pitch_);
    // Threads start at different chunks, and so share the packing.
    for (Index turn = 0, start = started_++; turn < chunks_; ++turn) {
      const Index number = (start + turn) % chunks_, first = number * chunk,
                  channels = std::min(chunk, target_.channels - first);
      std::call_once(is_packed_[group * chunks_ + number], [&] { pack(group, first, channels); });
      T sums[together * chunk] = {};
      kernels_.dots({count, channels, phase.length, inputs.data(), phase.length,
                     packed_.data() + (group * target_.channels + first) * pitch_ + phase.start,
                     rows.data(), sums, chunk});
      for (Index i = 0; i < channels; ++i)
        write(group, first + i, offsets, [&](size_t row) { return sums[row * chunk + i]; });
    }
  }

  template <class Sum>
  void write(Index group, Index channel, const Indices& offsets, Sum sum) const {
    char* const data = target_.channel(group, channel);
    const T bias = job_.bias_of<T>(group, channel);
    Epilogue<T> epilogue(job_);
    const int item = target_.item;
    for (size_t i = 0, count = offsets.size(); i < count; ++i) {
      const T value = sum(i) + bias;
      if (item == sizeof(T)) *reinterpret_cast<T*>(data + offsets[i]) = value;
      else kernels_.store(&value, 1, data + offsets[i], item, item);
      epilogue.add(data + offsets[i], 1, item);
    }
  }

  const Job& job_;
  const std::vector<WindowAxis>& axes_;
  const Kernels<T>& kernels_;
  const Array &source_, &target_;
  const Index chunks_;
  std::once_flag is_laid_out_;
  std::vector<std::once_flag> is_packed_;
  std::atomic<Index> started_{0};
  std::vector<Phase> phases_;
  Indices tap_phases_, tap_places_;
  Index pitch_ = 0;
  Buffer<T> packed_;
};
