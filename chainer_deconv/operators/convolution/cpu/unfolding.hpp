// The matrices of an implicit GEMM, as views of an array.
//
// Such a matrix has an entry for each *pixel*, (sample, coarse index...), and each *tap*, (channel,
// kernel index...). Either may be its rows: the array's index is a sum with a term from both.
#pragma once

#include "kernels.hpp"

// The pixels or the taps, in row-major order.
struct IndexSpace {
  Index leading;         // samples or channels
  Index leading_stride;  // in bytes
  Indices sizes, steps;  // for each spatial axis

  Index spatial() const { return product(sizes); }
  Index size() const { return leading * spatial(); }
};

struct Range {
  Index first, count;
};

// The spatial axes of an array. An index is `origin` plus a pixel's term plus a tap's.
struct Image {
  char* data;
  int item;
  Indices sizes, strides, origins;
};

class Unfolding {
 public:
  // Hands `move` the runs of a block of the matrix. Entries that lie outside the array have none.
  template <class T, class Move>
  void each_row(const Image& image, const IndexSpace& down, Range rows, const IndexSpace& across,
                Range columns, T* matrix, Index pitch, Move move) {
    list_segments(image, across, columns);
    const Index spatial = down.spatial(), last = image.sizes.size() - 1;
    const Index stride =
        across.sizes[last] > 1 ? across.steps[last] * image.strides[last] : image.item;
    Index leading = start(down, rows.first, at_);
    // Rows that differ only in the leading axis have the same runs.
    for (Index row = 0; row < std::min(spatial, rows.count); ++row, leading += advance(down, at_)) {
      const Index moved = list_runs(image, down, across.steps[last], stride);
      move(Rows<T>{image.data + leading * down.leading_stride, image.item, stride,
                   down.leading_stride, runs_.data(), Index(runs_.size()), matrix + row * pitch,
                   spatial * pitch, ceil_div(rows.count - row, spatial), columns.count,
                   moved < columns.count});
    }
  }

 private:
  // Consecutive columns that differ only in the last axis.
  struct Segment {
    Index column, count, bytes;
  };

  // These two count through the spatial axes. They return the leading index, or its increment.
  static Index start(const IndexSpace& space, Index flat, Indices& at) {
    at.resize(space.sizes.size());
    for (size_t i = at.size(); i-- > 0; flat /= space.sizes[i]) at[i] = flat % space.sizes[i];
    return flat;
  }

  static Index advance(const IndexSpace& space, Indices& at) {
    for (size_t i = at.size(); i-- > 0; at[i] = 0)
      if (++at[i] < space.sizes[i]) return 0;
    return 1;
  }

  void list_segments(const Image& image, const IndexSpace& space, Range columns) {
    segments_.clear(), terms_.clear();
    Index leading = start(space, columns.first, at_);
    for (Index column = 0, count; column < columns.count; column += count) {
      count = std::min(space.sizes.back() - at_.back(), columns.count - column);
      Index bytes = leading * space.leading_stride;
      for (size_t i = 0; i < at_.size(); ++i) {
        terms_.push_back(at_[i] * space.steps[i] + image.origins[i]);
        bytes = wrapping(bytes, terms_.back(), image.strides[i]);
      }
      segments_.push_back({column, count, bytes});
      at_.back() += count - 1;
      leading += advance(space, at_);
    }
  }

  // For the row at `at_`. Returns the number of its entries that exist.
  Index list_runs(const Image& image, const IndexSpace& space, Index step, Index stride) {
    const size_t axes = at_.size(), last = axes - 1;
    Index own[most_axes], own_bytes = 0, moved = 0;
    for (size_t i = 0; i < axes; ++i)
      own_bytes = wrapping(own_bytes, own[i] = at_[i] * space.steps[i], image.strides[i]);
    runs_.clear();
    const Index* terms = terms_.data() - axes;
    for (const Segment& segment : segments_) {
      terms += axes;
      bool exists = true;
      for (size_t i = 0; i < last; ++i)
        exists &= std::uint64_t(terms[i] + own[i]) < std::uint64_t(image.sizes[i]);
      if (!exists) continue;
      const Index index = terms[last] + own[last], room = image.sizes[last] - index;
      const Index first = index >= 0 ? 0 : steps_in(-index, step);
      const Index stop = (segment.count - 1) * step < room ? segment.count : steps_in(room, step);
      if (first >= stop) continue;
      const Index bytes = wrapping(wrapping(segment.bytes, own_bytes, 1), first, stride);
      moved += stop - first;
      if (RowRun* before = runs_.empty() ? nullptr : &runs_.back();
          before && before->column + before->count == segment.column + first &&
          before->bytes + before->count * stride == bytes)
        before->count += stop - first;
      else runs_.push_back({bytes, segment.column + first, stop - first});
    }
    return moved;
  }

  // Division is slow, and most steps are small.
  static Index steps_in(Index length, Index step) {
    return step == 1 ? length : step == 2 ? (length + 1) >> 1 : ceil_div(length, step);
  }

  // An offset that lies outside the array may overflow. It is never used.
  static Index wrapping(Index sum, Index count, Index stride) {
    return std::uint64_t(sum) + std::uint64_t(count) * std::uint64_t(stride);
  }

  std::vector<Segment> segments_;
  std::vector<RowRun> runs_;
  Indices at_, terms_;
};
