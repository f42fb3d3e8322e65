// Sizes, offsets and tables of offsets.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <stdexcept>
#include <vector>

#define INLINE inline __attribute__((always_inline))

using Index = std::int64_t;
using Indices = std::vector<Index>;

// For what Python hands over. It becomes a ValueError.
inline void require(bool condition, const char* rule) {
  if (!condition) throw std::invalid_argument(rule);
}

inline Index ceil_div(Index value, Index divisor) {
  return value > 0 ? (value - 1) / divisor + 1 : value / divisor;
}

inline Index round_up(Index value, Index unit) { return ceil_div(value, unit) * unit; }

// An odd number of cache lines, so that rows that far apart do not share cache sets.
inline Index spread_pitch(Index length) { return (ceil_div(length, 16) | 1) * 16; }

// For sizes of workspace: one that overflows cannot be allocated.
inline Index times(Index left, Index right) {
  Index result;
  if (__builtin_mul_overflow(left, right, &result) || result >> 56) throw std::bad_alloc();
  return result;
}

inline Index product(const Indices& sizes) {
  Index result = 1;
  for (Index size : sizes) result = times(result, size);
  return result;
}

// The strides of a packed array whose innermost step is `unit`.
inline Indices packed_strides(const Indices& sizes, Index unit = 1) {
  Indices strides(sizes.size());
  for (size_t i = sizes.size(); i-- > 0; unit = times(unit, sizes[i])) strides[i] = unit;
  return strides;
}

inline Indices unravel(Index flat, const Indices& sizes) {
  Indices index(sizes.size());
  for (size_t i = sizes.size(); i-- > 0; flat /= sizes[i]) index[i] = flat % sizes[i];
  return index;
}

// Adds an inner axis to a table: each entry becomes `count` entries, entry + offset(i).
template <class Offset>
void extend(Indices& table, Index count, Offset offset) {
  const Index rows = table.size();
  count = std::max<Index>(count, 0);
  Indices inner(count), extended(times(rows, count));
  for (Index i = 0; i < count; ++i) inner[i] = offset(i);
  for (Index row = 0; row < rows; ++row)
    for (Index i = 0; i < count; ++i) extended[row * count + i] = table[row] + inner[i];
  table.swap(extended);
}

inline Indices multiples(Index count, Index step) {
  Indices table{0};
  extend(table, count, [&](Index i) { return i * step; });
  return table;
}

// The processor follows a long run by itself, but only once it has missed the first few lines.
inline void prefetch(const char* start, Index bytes) {
  for (Index i = 0; i < std::min<Index>(bytes, 1024); i += 64) __builtin_prefetch(start + i, 0, 2);
}
