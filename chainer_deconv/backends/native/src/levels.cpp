// Compile the kernels once for each instruction set, and list those that the processor has.
// Standard headers come first, so that none of their code gets the newer instructions.

#include <type_traits>
#include <utility>

#include "kernels.hpp"

#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define BEGIN_TARGET(set) \
  PRAGMA(clang attribute push(__attribute__((target(set))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(set) PRAGMA(GCC push_options) PRAGMA(GCC target(set))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

namespace baseline {
constexpr int vector_bytes = 16, registers = 16;
#include "simd.inc"
}  // namespace baseline

#if defined(__x86_64__)

BEGIN_TARGET("avx2,fma")
namespace avx2 {
constexpr int vector_bytes = 32, registers = 16;
#include "simd.inc"
}  // namespace avx2
END_TARGET

BEGIN_TARGET("avx512f,avx512vl,avx512bw,avx512dq,avx2,fma")
namespace avx512 {
constexpr int vector_bytes = 64, registers = 32;
#include "simd.inc"
}  // namespace avx512
END_TARGET

#elif defined(__aarch64__)

namespace neon {
constexpr int vector_bytes = 16, registers = 32;
#include "simd.inc"
}  // namespace neon

#endif

#define LEVEL(name) \
  Level { #name, &name::kernels<float>, &name::kernels<double> }

const std::vector<Level>& levels() {
  static const std::vector<Level> found = [] {
    std::vector<Level> usable;
#if defined(__x86_64__)
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
      usable.push_back(LEVEL(avx512));
    if (has_avx2) usable.push_back(LEVEL(avx2));
#elif defined(__aarch64__)
    usable.push_back(LEVEL(neon));
#endif
    usable.push_back(LEVEL(baseline));
    return usable;
  }();
  return found;
}
