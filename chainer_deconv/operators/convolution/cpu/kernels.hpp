// The inner loops. kernels.inc defines them, and kernels.cpp compiles them for each level.
// Steps and offsets count numbers of type T, except where an `item` size says that they are bytes.
#pragma once

#include "devices/cpu/src/levels.hpp"
#include "job.hpp"

// Cache lines that a product fetches as it goes, for the work that follows it.
struct Fetches {
  static constexpr int fraction_bits = 16;

  const char* const* lines;
  Index place, last, rate;  // in the list, with fractions. The rate is for each step of a sum.
};

// Where the lanes of consecutive vectors lie in an array. A vector has a piece for each row that it
// meets: those from starts[vector] to starts[vector + 1].
struct Pieces {
  struct Piece {
    Index offset;  // of lane 0
    unsigned mask;
  };
  const Piece* all = nullptr;
  const std::int32_t* starts = nullptr;
};

// Some channels of an array, and their planes. Each `ways` planes interleave to the pieces'
// vectors.
template <class T>
struct Box {
  T *pixels, *planes;
  Index channels, channel_step, planes_step;
  Index pitch, ways;
  Pieces pieces;
  Index ahead;  // from a piece to memory that is fetched with it
};

// c[c_rows[m] + n] (+)= sum over k of a[m * a_row + k * a_step] * b[b_rows[k] + n]
template <class T>
struct Product {
  Index rows, columns, depth;  // columns: a multiple of the lanes
  const T* a;
  Index a_row, a_step;
  const T* b;
  const Index* b_rows;
  T* c;
  const Index* c_rows;
  bool accumulate;
  const T* shifts = nullptr;  // one for each row, added to its sums
  Box<T> result = {};         // If it has pixels, the sums go there instead of to c.
  Fetches* fetches = nullptr;
};

// c[c_rows[m] + n] += sum over k of a[a_rows[m] + k] * b[k * columns + n]
template <class T>
struct Pairs {
  Index rows, columns, depth;  // columns: a multiple of the lanes, and at most a panel
  const T* a;
  const Index* a_rows;
  const T* b;
  T* c;
  const Index* c_rows;
  Index ahead;  // from b to the next one, which is fetched meanwhile
};

// c[m * c_row + n] += sum over i of a[m * a_row + i] * b[b_rows[n] + i]
template <class T>
struct Dots {
  Index rows, columns, length;  // length: a multiple of the lanes
  const T* a;
  Index a_row;
  const T* b;
  const Index* b_rows;
  T* c;
  Index c_row;
};

constexpr int most_points = 8;  // inputs of a Transform

// For each tile of each repeat: output row o (+)= sum over j of matrix[o][j] * input row j.
template <class T>
struct Transform {
  struct Steps {
    Index row, tile, repeat;
  };
  const T* matrix;
  Index inputs, outputs;
  Index repeats, tiles, length;  // length of a row: a multiple of the lanes
  const T* in;
  Steps in_steps;
  T* out;
  Steps out_steps;
  Index first_overlap, overlap;  // leading output rows that are added to: in tile 0, in the others
};

// A run of pixels in each of a few channels, and where each pixel's vector of channels lies.
template <class T>
struct Lanes {
  char* pixels;
  int item;
  Index channel_stride, pixel_stride;
  Index channels, count;  // channels: at most the lanes
  T* vectors;
  const Index* places;
  T* peaks = nullptr;  // to_lanes raises these to each pixel's largest magnitude
};

// What from_lanes does after the bias: it may add another element, and then applies the slope.
// Unless it has whole vectors of packed numbers of type T, it can add only the earlier result.
template <class T>
struct Ending {
  bool adds = false;
  Index to_other = 0;  // in bytes
  T slope = 1;
};

// A run of pixels whose pixel i lies at planes[(phase + i) % ways * pitch + (phase + i) / ways].
template <class T>
struct Phases {
  char* pixels;
  int item;
  Index pixel_stride, count;
  T* planes;
  Index pitch, ways, phase;
};

// Elements of an array, `bytes` from a row's start, that are consecutive columns of a matrix.
struct RowRun {
  Index bytes, column, count;
};

// Rows of a matrix that have the same runs. Strides are in bytes.
template <class T>
struct Rows {
  char* elements;
  int item;
  Index stride, row_stride;
  const RowRun* runs;
  Index run_count;
  T* matrix;
  Index pitch, rows, columns;
  bool has_gaps;  // columns that no run covers
};

// Vectors of channels: `count` coarse ones, a padded map of fine ones, and one for each tap.
template <class T>
struct Windows {
  Pass pass;
  T *coarse, *fine, *W;  // A deconvolution and a filter gradient add to their result.
  const Index* origins;  // of each coarse pixel's window
  Index count;
  const Index* offsets;  // of each tap within a window
  Index taps;
};

template <class T>
struct Extremes {
  T least, most;
};

template <class T>
struct Kernels {
  Index lanes;
  Index panel;  // columns of a Product that one register tile covers
  void (*multiply)(const Product<T>&);
  void (*dots)(const Dots<T>&);
  void (*pairs)(const Pairs<T>&);
  void (*transform)(const Transform<T>&);
  void (*to_lanes)(const Lanes<T>&);  // missing channels become zeros
  void (*from_lanes)(const Lanes<T>&, const T* bias, const Ending<T>&);
  void (*split)(const Phases<T>&);
  void (*merge)(const Phases<T>&, T bias);
  void (*pack)(const Box<T>&);  // What no piece covers becomes zero.
  void (*unpack)(const Box<T>&, const T* bias);
  void (*load)(const char* pixels, int item, Index stride, Index count, T* to);
  void (*store)(const T* from, Index count, char* pixels, int item, Index stride);
  void (*fill)(T* to, Index count, T value);  // in whole vectors
  void (*get_rows)(const Rows<T>&);           // gaps become zeros
  void (*put_rows)(const Rows<T>&);
  void (*add_rows)(const Rows<T>&);
  Extremes<T> (*join_peaks)(T* peaks, Index count, Index arrays, Index pitch);
  void (*moments)(const char* elements, int item, Index count, T* sums, Index pitch);
  void (*depthwise)(const Windows<T>&);
};

template <class T>
const Kernels<T>& kernels_at(Level level);

// Keeps a slab of b, which has `lines` distinct rows, in the first-level cache for all rows of a.
template <class T>
void multiply_in_slabs(const Kernels<T>& kernels, Product<T> part, Index lines) {
  const Index fitting = (16 << 10) / Index(sizeof(T)) / lines,
              unit = (part.rows % 6 ? 3 : 1) * kernels.panel;
  const Index slab = std::max<Index>(fitting / unit, 1) * unit;
  for (Index left = part.columns; left > 0;
       left -= part.columns, part.b += part.columns, part.c += part.columns) {
    part.columns = left < slab + unit ? left : slab;
    kernels.multiply(part);
    if (part.result.pixels) part.result.pieces.starts += part.columns / kernels.lanes;
  }
}
