// The instruction sets. each_level.hpp compiles a file once for each.
#pragma once

#include <vector>

enum class Level { baseline, neon, avx2, avx512 };

struct LevelFacts {
  Level level;
  const char* name;
  int vector_bytes, registers;
};

constexpr LevelFacts level_facts[] = {{Level::baseline, "baseline", 16, 16},
                                      {Level::neon, "neon", 16, 32},
                                      {Level::avx2, "avx2", 32, 16},
                                      {Level::avx512, "avx512", 64, 32}};

inline bool processor_has(Level level) {
#if defined(__x86_64__)
  // Every processor with AVX2 has F16C, for which Clang has no test.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (level == Level::avx512)
    return has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  if (level == Level::avx2) return has_avx2;
#elif defined(__aarch64__)
  if (level == Level::neon) return true;
#endif
  return level == Level::baseline;
}

// What a name of each_level.hpp's file is at a level. It must have one type at all of them.
#if defined(__x86_64__)
#define AT_LEVEL(level, ...)                    \
  (level == Level::avx512 ? avx512::__VA_ARGS__ \
   : level == Level::avx2 ? avx2::__VA_ARGS__   \
                          : baseline::__VA_ARGS__)
#elif defined(__aarch64__)
#define AT_LEVEL(level, ...) (level == Level::neon ? neon::__VA_ARGS__ : baseline::__VA_ARGS__)
#else
#define AT_LEVEL(level, ...) (baseline::__VA_ARGS__)
#endif
