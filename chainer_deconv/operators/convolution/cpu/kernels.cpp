#include "kernels.hpp"

#define SIMD_SOURCE "operators/convolution/cpu/kernels.inc"
#include "devices/cpu/src/each_level.hpp"

template <class T>
const Kernels<T>& kernels_at(Level level) {
  return AT_LEVEL(level, kernels<T>);
}

template const Kernels<float>& kernels_at(Level);
template const Kernels<double>& kernels_at(Level);
