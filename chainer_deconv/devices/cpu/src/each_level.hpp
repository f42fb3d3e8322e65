// Compile the file that SIMD_SOURCE names once for each instruction set, on top of simd.inc.
// Include this last, so that no code of other headers gets the newer instructions.

#include <limits>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "levels.hpp"
#include "view.hpp"

#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define BEGIN_TARGET(set) \
  PRAGMA(clang attribute push(__attribute__((target(set))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(set) PRAGMA(GCC push_options) PRAGMA(GCC target(set))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

namespace {

namespace baseline {
constexpr Level level = Level::baseline;
#include "simd.inc"
}  // namespace baseline

#if defined(__x86_64__)

BEGIN_TARGET("avx2,fma,f16c")
namespace avx2 {
constexpr Level level = Level::avx2;
#define AVX 2
#include "simd.inc"
#undef AVX
}  // namespace avx2
END_TARGET

BEGIN_TARGET("avx512f,avx512vl,avx512bw,avx512dq,avx2,fma,f16c")
namespace avx512 {
constexpr Level level = Level::avx512;
#define AVX 512
#include "simd.inc"
#undef AVX
}  // namespace avx512
END_TARGET

#elif defined(__aarch64__)

namespace neon {
constexpr Level level = Level::neon;
#include "simd.inc"
}  // namespace neon

#endif

}  // namespace
