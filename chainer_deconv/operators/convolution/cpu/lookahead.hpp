// Fetch the next block's memory, a few cache lines at a time, while this block is multiplied.
// Packing would otherwise wait for each of its short rows, and the multipliers with it.
#pragma once

#include "kernels.hpp"

class Lookahead {
 public:
  // Rows of `bytes` each. More than `most_lines` would evict the blocks that are in use.
  void expect(const char* start, Index bytes, Index rows, Index row_stride) {
    const Index lines = ceil_div(bytes, 64) + 1;
    rows = bytes < 128 ? 0 : std::min(rows, (most_lines - lines_) / lines);
    if (rows > 0) regions_.push_back({start, lines, rows, row_stride}), lines_ += lines * rows;
  }

  // As multiply_in_slabs. Afterwards nothing is expected.
  template <class T>
  void multiply(const Kernels<T>& kernels, const Product<T>& whole, Index lines) {
    if (regions_.empty()) return multiply_in_slabs(kernels, whole, lines);
    const Index work = whole.rows * whole.columns;
    in_slabs(kernels, whole, lines, [&](Product<T> part) {
      const Index each = std::min(ceil_div(lines_ * tile_rows * part.columns, work), whole.depth);
      for (Index left = part.rows; left > 0; left -= part.rows) {
        part.rows = left < 2 * tile_rows ? left : tile_rows;
        fetch(each);
        kernels.multiply(part);
        part.a += part.rows * part.a_row, part.c_rows += part.rows;
      }
    });
    regions_.clear(), lines_ = done_ = line_ = 0;
  }

 private:
  static constexpr Index most_lines = 6 << 10, tile_rows = 6;

  struct Region {
    const char* start;
    Index lines, rows, row_stride;
  };

  void fetch(Index count) {
    while (count > 0 && done_ < Index(regions_.size())) {
      Region& region = regions_[done_];
      for (; count > 0 && line_ < region.lines; --count, ++line_)
        __builtin_prefetch(region.start + 64 * line_, 0, 2);
      if (line_ < region.lines) return;
      line_ = 0;
      if (--region.rows > 0) region.start += region.row_stride;
      else ++done_;
    }
  }

  std::vector<Region> regions_;
  Index lines_ = 0, done_ = 0, line_ = 0;
};
