// Fetch the next block's memory, line by line, while this block is multiplied. Packing would
// otherwise wait for each of its short rows, and the multipliers with it.
#pragma once

#include <utility>

#include "devices/cpu/src/buffer.hpp"
#include "kernels.hpp"

class Lookahead {
 public:
  // Rows of `bytes` each, and as many more that are `apart` from them. More than `most_lines` would
  // evict the blocks that are in use.
  void expect(const char* start, Index bytes, Index rows, Index row_stride, Index apart = 0) {
    const Index lines = ceil_div(bytes + std::uintptr_t(start) % 64, 64);
    if (bytes < 128) return;
    if (count_ + rows * lines > most_lines) rows = (most_lines - count_) / lines;
    const char** next = lines_.reserve(most_lines) + count_;
    for (Index row = 0; row < rows; ++row)
      for (Index line = 0; line < lines; ++line) *next++ = start + row * row_stride + 64 * line;
    count_ += rows * lines;
    if (apart) expect(start + apart, bytes, rows, row_stride);
  }

  template <class T>
  void expect(const T* start, Index count) {
    expect(reinterpret_cast<const char*>(start), count * sizeof(T), 1, 0);
  }

  // As multiply_in_slabs. Afterwards nothing is expected.
  template <class T>
  void multiply(const Kernels<T>& kernels, Product<T> whole, Index lines) {
    const Index steps =
        ceil_div(whole.rows, 6) * ceil_div(whole.columns, kernels.panel) * whole.depth;
    const Index one = Index(1) << Fetches::fraction_bits,
                last = (std::exchange(count_, 0) - 1) * one;
    Fetches fetches{lines_.data(), 0, last, std::min(last / steps, one / 2)};
    if (last > 0) whole.fetches = &fetches;
    multiply_in_slabs(kernels, whole, lines);
  }

 private:
  static constexpr Index most_lines = 6 << 10;

  Buffer<const char*> lines_;
  Index count_ = 0;
};
