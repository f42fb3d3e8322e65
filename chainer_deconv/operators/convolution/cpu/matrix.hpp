// The matrix method: W is used as it lies, as a matrix with a row for each coarse channel.
// It suits tiny maps, where reading W takes longer than all else. The small arrays are unfolded
// whole, into a row for each coarse pixel of each sample.
#pragma once

#include "devices/cpu/src/buffer.hpp"
#include "kernels.hpp"
#include "devices/cpu/src/team.hpp"

template <class T>
class MatrixMethod {
 public:
  // The coarse and the fine array are packed, and of type T.
  MatrixMethod(const Job& job, const Kernels<T>& kernels)
      : job_(job),
        kernels_(kernels),
        samples_(job.axes[0].coarse),
        height_(job.coarse.channels),
        width_(job.fine.channels * job.taps),
        team_(job.threads),
        panels_(team_.size()) {
    // For each pixel and tap, the fine pixel. One that does not exist gets a negative number.
    Indices joins{0};
    for (size_t i = 1; i < job.axes.size(); ++i) {
      const Axis& axis = job.axes[i];
      Indices next(times(times(joins.size(), axis.coarse), axis.kernel));
      for (Index n = 0; n < Index(next.size()); ++n) {
        const Index tap = n % (taps_ * axis.kernel), pixel = n / (taps_ * axis.kernel);
        const Index outer = joins[pixel / axis.coarse * taps_ + tap / axis.kernel];
        const Index own =
            pixel % axis.coarse * axis.stride + tap % axis.kernel * axis.dilate - axis.pad;
        next[n] = outer < 0 || own < 0 || own >= axis.fine ? -1 : outer * axis.fine + own;
      }
      joins.swap(next);
      pixels_ *= axis.coarse, fine_pixels_ *= axis.fine, taps_ *= axis.kernel;
    }
    joins_.swap(joins);
    rows_ = samples_ * pixels_;
    coarse_pitch_ = spread_pitch(height_), fine_pitch_ = spread_pitch(width_);
    coarse_rows_.reserve(times(rows_, coarse_pitch_));
    fine_rows_.reserve(times(rows_, fine_pitch_));
    fine_offsets_ = multiples(rows_, fine_pitch_);
  }

  void run() {
    for (Index group = 0; group < job_.groups; ++group) {
      if (job_.pass != Pass::convolution) move_coarse<false>(group);
      if (job_.pass != Pass::deconvolution) move_fine<false>(group);
      if (job_.pass == Pass::deconvolution) deconvolve(group), move_fine<true>(group);
      if (job_.pass == Pass::convolution) convolve(group), move_coarse<true>(group);
      if (job_.pass == Pass::filter_gradient) filter_gradient(group);
    }
  }

 private:
  // A part of W, copied so that its rows end in whole vectors and do not share cache sets.
  struct Panel {
    Index row, rows, column, columns;
  };

  static constexpr Index panel_rows = 48, panel_columns = 2048 / sizeof(T),
                         panel_pitch = panel_columns + 16;

  Panel panel_at(Index down, Index across) const {
    const Index row = down * panel_rows, column = across * panel_columns;
    return {row, std::min(panel_rows, height_ - row), column,
            std::min(panel_columns, width_ - column)};
  }

  Index panels_down() const { return ceil_div(height_, panel_rows); }
  Index panels_across() const { return ceil_div(width_, panel_columns); }
  Index padded(const Panel& panel) const { return round_up(panel.columns, kernels_.lanes); }

  char* W_at(Index group, const Panel& panel, Index row) const {
    return job_.W + job_.filter_bytes(group, panel.row + row, 0) + panel.column * job_.W_item;
  }

  const T* read(Index group, const Panel& panel, int member) {
    T* const copy = panels_[member].reserve(panel_rows * panel_pitch);
    for (Index row = 0; row < panel.rows; ++row) {
      if (row + 1 < panel.rows) prefetch(W_at(group, panel, row + 1), panel.columns * job_.W_item);
      kernels_.load(W_at(group, panel, row), job_.W_item, job_.W_item, panel.columns,
                    copy + row * panel_pitch);
      std::fill(copy + row * panel_pitch + panel.columns, copy + row * panel_pitch + padded(panel),
                T(0));
    }
    return copy;
  }

  void deconvolve(Index group) {
    team_.run(panels_across(), [&](Index across, int member) {
      for (Index down = 0; down < panels_down(); ++down) {
        const Panel panel = panel_at(down, across);
        multiply_in_slabs(kernels_,
                          {rows_, padded(panel), panel.rows, coarse_rows_.data() + panel.row,
                           coarse_pitch_, 1, read(group, panel, member), panel_offsets_.data(),
                           fine_rows_.data() + panel.column, fine_offsets_.data(), down > 0},
                          panel.rows);
      }
    });
  }

  void convolve(Index group) {
    team_.run(panels_down(), [&](Index down, int member) {
      for (Index across = 0; across < panels_across(); ++across) {
        const Panel panel = panel_at(down, across);
        T* const sums = coarse_rows_.data() + panel.row;
        for (Index row = 0; across == 0 && row < rows_; ++row)
          std::fill_n(sums + row * coarse_pitch_, panel.rows, T(0));
        kernels_.dots({rows_, panel.rows, padded(panel), fine_rows_.data() + panel.column,
                       fine_pitch_, read(group, panel, member), panel_offsets_.data(), sums,
                       coarse_pitch_});
      }
    });
  }

  void filter_gradient(Index group) {
    team_.run(panels_down() * panels_across(), [&](Index item, int member) {
      const Panel panel = panel_at(item / panels_across(), item % panels_across());
      T* const sums = panels_[member].reserve(panel_rows * panel_pitch);
      for (Index first = 0; first < rows_; first += 128) {
        const Index depth = std::min<Index>(128, rows_ - first);
        multiply_in_slabs(kernels_,
                          {panel.rows, padded(panel), depth,
                           coarse_rows_.data() + first * coarse_pitch_ + panel.row, 1,
                           coarse_pitch_, fine_rows_.data() + panel.column,
                           fine_offsets_.data() + first, sums, panel_offsets_.data(), first > 0},
                          depth);
      }
      for (Index row = 0; row < panel.rows; ++row)
        std::memcpy(W_at(group, panel, row), sums + row * panel_pitch, panel.columns * sizeof(T));
    });
  }

  T* pixels_of(const Array& array, Index sample, Index group, Index channel) const {
    return reinterpret_cast<T*>(array.channel(group, channel) + sample * array.strides[0]);
  }

  void rectify_all(T* pixels, Index count) const {
    for (Index i = 0; job_.slope != 1 && i < count; ++i)
      pixels[i] = LEAKY_RELU(pixels[i], T(job_.slope), T(0));
  }

  template <bool to_array>
  void move_coarse(Index group) {
    team_.run(samples_, [&](Index sample, int) {
      for (Index channel = 0; channel < height_; ++channel) {
        T* const pixels = pixels_of(job_.coarse, sample, group, channel);
        T* const column = coarse_rows_.data() + sample * pixels_ * coarse_pitch_ + channel;
        const T offset = to_array ? job_.bias_of<T>(group, channel) : 0;
        for (Index pixel = 0; pixel < pixels_; ++pixel)
          if (to_array) pixels[pixel] = column[pixel * coarse_pitch_] + offset;
          else column[pixel * coarse_pitch_] = pixels[pixel];
        if (to_array) rectify_all(pixels, pixels_);
      }
    });
  }

  template <bool to_array>
  void move_fine(Index group) {
    const Index together = ceil_div(256, taps_), chunks = ceil_div(job_.fine.channels, together);
    team_.run(samples_ * chunks, [&](Index item, int) {
      const Index sample = item / chunks, first = item % chunks * together,
                  count = std::min(together, job_.fine.channels - first);
      T* const image = pixels_of(job_.fine, sample, group, first);
      for (Index i = 0; to_array && i < count; ++i)
        std::fill_n(image + i * fine_pixels_, fine_pixels_, job_.bias_of<T>(group, first + i));
      for (Index pixel = 0; pixel < pixels_; ++pixel) {
        T* const row = fine_rows_.data() + (sample * pixels_ + pixel) * fine_pitch_;
        if (!to_array && first == 0) std::fill(row + width_, row + fine_pitch_, T(0));
        for (Index tap = 0; tap < taps_; ++tap) {
          const Index join = joins_[pixel * taps_ + tap];
          T* const entries = row + first * taps_ + tap;
          if (join < 0)
            for (Index i = 0; !to_array && i < count; ++i) entries[i * taps_] = 0;
          else if (to_array)
            for (Index i = 0; i < count; ++i) image[i * fine_pixels_ + join] += entries[i * taps_];
          else
            for (Index i = 0; i < count; ++i) entries[i * taps_] = image[i * fine_pixels_ + join];
        }
      }
      if (to_array) rectify_all(image, count * fine_pixels_);
    });
  }

  const Job& job_;
  const Kernels<T>& kernels_;
  const Index samples_, height_, width_;
  Index pixels_ = 1, fine_pixels_ = 1, taps_ = 1;  // of one sample and channel
  Index rows_, coarse_pitch_, fine_pitch_;
  Indices joins_, fine_offsets_, panel_offsets_ = multiples(panel_rows, panel_pitch);
  Buffer<T> coarse_rows_, fine_rows_;
  Team team_;
  std::vector<Buffer<T>> panels_;
};
