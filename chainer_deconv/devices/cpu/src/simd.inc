// One level's copy of the vectors, and of the source that uses them.

constexpr int vector_bytes = level_facts[int(level)].vector_bytes;
[[maybe_unused]] constexpr int registers = level_facts[int(level)].registers;

#include "vectors.inc"
#include "functions.inc"
#include "conversions.inc"
#ifdef SIMD_SOURCE
#include SIMD_SOURCE
#endif
