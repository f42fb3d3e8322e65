// One pass over one set of arrays, as the methods see it. See geometry.py for the terms.
#pragma once

#include <optional>

#include "devices/cpu/src/index.hpp"

enum class Pass { convolution, deconvolution, filter_gradient };

constexpr size_t most_axes = 16;  // with the batch

struct Interval {
  Index first, stop;

  Index size() const { return std::max<Index>(stop - first, 0); }
  Interval within(Interval whole) const {
    return {std::max(first, whole.first), std::min(stop, whole.stop)};
  }
};

struct Axis {
  Index coarse, fine, kernel, stride, dilate, pad;
};

// Items are floats of 2, 4 or 8 bytes. Strides are in bytes.
struct Array {
  char* data;
  int item;
  Index channels;  // in one group
  Index channel_stride;
  Indices strides;  // one for each of the job's axes

  char* channel(Index group, Index index) const {
    return data + (group * channels + index) * channel_stride;
  }
};

struct Job {
  Pass pass;
  Index groups;
  std::vector<Axis> axes;  // The batch comes first, as an axis with a kernel of 1.
  Array coarse, fine;
  char* W;  // packed
  int W_item;
  Index taps;
  const void* bias;  // of the type that is summed, or null
  int threads;
  struct {
    void (*formula)() = nullptr;  // a Formula of the type that is summed
    double number = 0;
    const char* other = nullptr;  // laid out like the result
    std::optional<double> slope;  // if the formula adds any other array, and then applies one
  } epilogue = {};
  // For kept.hpp, if W is constant: memory for any size, and memory for this size alone.
  std::vector<std::pair<char*, Index>> kept = {};

  const Array& source() const { return pass == Pass::deconvolution ? coarse : fine; }
  const Array& target() const { return pass == Pass::deconvolution ? fine : coarse; }

  // The bytes from a result to the epilogue's other element, or 0.
  Index to_other() const {
    return epilogue.other ? std::intptr_t(epilogue.other) - std::intptr_t(target().data) : 0;
  }

  template <class T>
  T bias_of(Index group, Index channel) const {
    return bias ? static_cast<const T*>(bias)[group * target().channels + channel] : 0;
  }

  // Where a filter starts in W.
  Index filter_bytes(Index group, Index coarse_channel, Index fine_channel) const {
    const Index row = group * coarse.channels + coarse_channel;
    return (row * fine.channels + fine_channel) * taps * W_item;
  }
};
