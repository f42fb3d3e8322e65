// The Winograd method's transforms of the coarse and the fine array.
//
// Pixels are cut into tiles, and tiles are gathered in boxes. A *strip* of channels, with all its
// stride phases, is turned channels-last and transformed one axis after another. That gives its
// *spectrum*, [point][tile][phase][channel], in which the layer is one matrix product for each
// point.
#pragma once

#include "devices/cpu/src/buffer.hpp"
#include "epilogue.hpp"
#include "kernels.hpp"

template <class T>
struct Matrix {
  Index rows, columns;
  std::vector<T> values, transposed;

  Matrix(const double* given, Index rows, Index columns)
      : rows(rows), columns(columns), values(given, given + rows * columns), transposed(values) {
    for (Index i = 0; i < rows * columns; ++i)
      transposed[i % columns * rows + i / columns] = values[i];
  }
};

// On one axis, `tile` coarse pixels and `taps` taps of each phase meet `points` pixels of that
// phase.
struct TileAxis {
  Index tile, taps, points;
};

struct TileBox {
  Indices start, tiles;  // the first coarse pixel, and the number of tiles
  Indices first, stop;   // the pixels that a deconvolution completes in this box
};

template <class T>
class Side {
 public:
  struct Workspace {
    Buffer<T> pixels, levels;
  };

  const Array& array;
  const Index strip;  // channels
  Index width;        // lanes: the strip's channels in every phase
  Index strips;
  std::vector<Matrix<T>> matrices;  // for each axis: from a tile's pixels to its points

  Side(const Job& job, bool is_fine, Index strip, const std::vector<TileAxis>& axes,
       const Kernels<T>& kernels)
      : array(is_fine ? job.fine : job.coarse),
        strip(strip),
        strips(ceil_div(array.channels, strip)),
        job_(job),
        axes_(axes),
        kernels_(kernels),
        is_fine_(is_fine) {
    Indices phases;
    for (const Axis& axis : job.axes) phases.push_back(is_fine ? axis.stride : 1);
    phase_steps_ = packed_strides(phases, strip);
    width = times(product(phases), strip);
  }

  // With up to that many strips for each of its own. Phases would keep their channels apart.
  Side narrowed(Index most) const {
    const Index vectors = strip / kernels_.lanes;
    Index pieces = width == strip ? std::min(most, vectors) : 1;
    while (vectors % pieces) --pieces;
    Side found(job_, is_fine_, strip / pieces, axes_, kernels_);
    found.matrices = matrices;
    return found;
  }

  Index phase_step(size_t axis) const { return phase_steps_[axis]; }

  // The array's pixels under a box, or only those that a deconvolution completes there.
  std::vector<Interval> region(const TileBox& box, bool only_complete) const {
    const Indices pixels = extents(box);
    std::vector<Interval> found;
    for (size_t i = 0; i < axes_.size(); ++i) {
      const Axis& axis = job_.axes[i];
      const Index s = is_fine_ ? axis.stride : 1, pad = is_fine_ ? axis.pad : 0;
      const Index first = only_complete ? box.first[i] : box.start[i],
                  stop = only_complete ? box.stop[i] : box.start[i] + pixels[i];
      found.push_back(Interval{first * s - pad, stop * s - pad}.within(
          {0, is_fine_ ? axis.fine : axis.coarse}));
    }
    return found;
  }

  // Writes the spectrum of a strip, with `pitch` between tiles, and any `peaks` of its region.
  void analyse(const TileBox& box, Index group, Index number, T* spectrum, Index pitch, T* peaks,
               Workspace& workspace) const {
    const Placement pixels = place(box, false);
    const Walk walk = walk_of(box, pitch, workspace);
    T* const from = workspace.pixels.data();
    if (Index(pixels.places.size()) * strip < pixels.size) std::fill_n(from, pixels.size, T(0));
    if (peaks) std::fill_n(peaks, pixels.places.size() + kernels_.lanes, T(0));
    move(pixels, group, number, from, [&](Lanes<T> lanes, Index) {
      if (peaks) lanes.peaks = peaks + (lanes.places - pixels.places.data());
      kernels_.to_lanes(lanes);
    });
    transform<false>(walk, 0, 1, from, 0, workspace.levels.data(), spectrum);
  }

  // The transpose of analyse. It applies the bias and the epilogue too.
  void synthesise(const TileBox& box, Index group, Index number, const T* spectrum, Index pitch,
                  Workspace& workspace) const {
    const Walk walk = walk_of(box, pitch, workspace);
    transform<true>(walk, 0, 1, workspace.pixels.data(), 0, workspace.levels.data(),
                    const_cast<T*>(spectrum));
    const T* const bias = static_cast<const T*>(job_.bias);
    move(place(box, is_fine_), group, number, workspace.pixels.data(),
         [&](const Lanes<T>& lanes, Index channel) {
           if (lanes.channels <= 0) return;
           Epilogue<T>(job_).store(kernels_, lanes,
                                   bias ? bias + group * array.channels + channel : nullptr);
         });
  }

 private:
  // Where the array's pixels lie in a channels-last box. They come in runs that are evenly spaced.
  struct Placement {
    Indices places, run_bytes;
    Index size, pixel_stride;
  };

  // For each axis: its tiles, and the steps between its pixels and between its tiles' spectra.
  struct Walk {
    Indices tiles, lengths, tile_steps;
    Index point_step;
  };

  Indices extents(const TileBox& box) const {
    Indices pixels;
    for (size_t i = 0; i < axes_.size(); ++i)
      pixels.push_back(box.tiles[i] * axes_[i].tile + (is_fine_ ? axes_[i].taps - 1 : 0));
    return pixels;
  }

  Placement place(const TileBox& box, bool only_complete) const {
    const Indices pixels = extents(box), steps = packed_strides(pixels, width);
    Placement found{{0}, {0}, pixels[0] * steps[0], array.strides.back()};
    Indices firsts, counts;
    const std::vector<Interval> ranges = region(box, only_complete);
    for (size_t i = 0; i < axes_.size(); ++i) {
      const Axis& axis = job_.axes[i];
      const Index s = is_fine_ ? axis.stride : 1, first = ranges[i].first,
                  origin = box.start[i] * s - (is_fine_ ? axis.pad : 0);
      firsts.push_back(first), counts.push_back(ranges[i].size());
      extend(found.places, counts[i], [&](Index n) {
        return (first + n - origin) / s * steps[i] + (first + n - origin) % s * phase_steps_[i];
      });
    }
    size_t run_axis = axes_.size() - 1;
    for (Index run = counts.back();
         run_axis > 0 && array.strides[run_axis - 1] == run * found.pixel_stride;)
      run *= counts[--run_axis];
    for (size_t i = 0; i < axes_.size(); ++i)
      extend(found.run_bytes, i < run_axis ? counts[i] : 1,
             [&](Index n) { return (firsts[i] + n) * array.strides[i]; });
    return found;
  }

  template <class Move>
  void move(const Placement& pixels, Index group, Index number, T* vectors, Move move_run) const {
    if (pixels.places.empty()) return;
    const Index count = pixels.places.size() / pixels.run_bytes.size();
    for (Index lane = 0; lane < strip; lane += kernels_.lanes) {
      const Index channel = number * strip + lane,
                  channels = std::min(kernels_.lanes, array.channels - channel);
      char* const base = array.channel(group, channels > 0 ? channel : 0);
      for (size_t run = 0; run < pixels.run_bytes.size(); ++run) {
        for (Index i = 0; i < channels && run + 2 < pixels.run_bytes.size(); ++i)
          prefetch(base + i * array.channel_stride + pixels.run_bytes[run + 2],
                   count * pixels.pixel_stride + 60);
        move_run(Lanes<T>{base + pixels.run_bytes[run], array.item, array.channel_stride,
                          pixels.pixel_stride, channels, count, vectors + lane,
                          pixels.places.data() + run * count},
                 channel);
      }
    }
  }

  // Also makes room for it.
  Walk walk_of(const TileBox& box, Index pitch, Workspace& workspace) const {
    const Indices pixels = extents(box);
    const Walk walk{box.tiles, packed_strides(pixels, width), packed_strides(box.tiles, pitch),
                    times(product(box.tiles), pitch)};
    Index points = 1, room = 0;
    for (size_t i = 0; i + 1 < axes_.size(); ++i)
      if (axes_[i].points > 1) room += times(points *= axes_[i].points, walk.lengths[i]);
    workspace.pixels.reserve(times(pixels[0], walk.lengths[0])), workspace.levels.reserve(room);
    return walk;
  }

  // Depth first, so that what lies between two axes stays in the nearest cache. The pixels of axis
  // i are [repeat][pixel][length], with a repeat for each point of the axes before.
  template <bool back>
  void transform(const Walk& walk, size_t i, Index repeats, T* pixels, Index repeat_step, T* level,
                 T* spectrum) const {
    const Matrix<T>& matrix = matrices[i];
    const Index length = walk.lengths[i], tile_step = axes_[i].tile * length,
                overlap = matrix.columns - axes_[i].tile;
    const typename Transform<T>::Steps steps{length, tile_step, repeat_step};
    const auto apply = [&](T* own, Index tiles, T* points, decltype(steps) apart, bool adds) {
      kernels_.transform(
          back ? Transform<T>{matrix.transposed.data(), matrix.rows, matrix.columns, repeats, tiles,
                              length, points, apart, own, steps, adds * overlap, overlap}
               : Transform<T>{matrix.values.data(), matrix.columns, matrix.rows, repeats, tiles,
                              length, own, steps, points, apart, 0, 0});
    };
    if (i + 1 == axes_.size())
      return apply(pixels, walk.tiles[i], spectrum,
                   {repeats * walk.point_step, walk.tile_steps[i], walk.point_step}, false);
    const Index points = repeats * matrix.rows;
    for (Index tile = 0; tile < walk.tiles[i];
         ++tile, pixels += tile_step, spectrum += walk.tile_steps[i]) {
      if (matrix.rows == 1) {  // Its points are its pixels.
        transform<back>(walk, i + 1, repeats, pixels, repeat_step, level, spectrum);
        continue;
      }
      if (!back) apply(pixels, 1, level, {repeats * length, 0, length}, false);
      transform<back>(walk, i + 1, points, level, length, level + points * length, spectrum);
      if (back) apply(pixels, 1, level, {repeats * length, 0, length}, tile > 0);
    }
  }

  const Job& job_;
  const std::vector<TileAxis>& axes_;
  const Kernels<T>& kernels_;
  const bool is_fine_;
  Indices phase_steps_;
};
