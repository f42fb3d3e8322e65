// The implicit GEMM: any pass of any layer as matrix products, on blocks that fit the cache.
//
// The matrices are W, (channels, taps); the coarse array, (channels, pixels); and the *columns*,
// the fine array's entry for each tap and pixel. Vectors run along the pixels or, for long kernels
// and tiny maps, along the taps.
#pragma once

#include "epilogue.hpp"
#include "lookahead.hpp"
#include "partial_sums.hpp"
#include "unfolding.hpp"

// As chosen by gemm.py.
struct GemmSchedule {
  bool along_taps;
  // A filter gradient along the pixels: the coarse array, not the columns. A linear layer: its W.
  bool transposes;
  bool reads_W_in_place;         // where it can: packing pays only if W is used several times
  Index channels, taps, pixels;  // in a block
  Index parts;                   // of the pixels, each with its own sum of the filter gradient
  Index fine_channels;           // and the box, of what one item of a deconvolution completes
  Indices box;
};

template <class T>
class Gemm {
 public:
  Gemm(const Job& job, const GemmSchedule& schedule, const Kernels<T>& kernels)
      : job_(job),
        schedule_(schedule),
        kernels_(kernels),
        channels_(job.coarse.channels),
        taps_(job.fine.channels * job.taps),
        pixels_(product(each_axis(&Axis::coarse, 0))),
        // With one pixel a sample, the coarse array is a matrix of (pixels, channels) as it lies.
        coarse_by_pixel_(schedule.along_taps && pixels_ == job.axes[0].coarse),
        is_linear_(coarse_by_pixel_ && std::all_of(job.axes.begin() + 1, job.axes.end(),
                                                   [](const Axis& axis) {
                                                     return axis.fine == 1 && axis.kernel == 1 &&
                                                            axis.pad == 0;
                                                   })),
        team_(job.threads),
        workspaces_(team_.size()) {}

  void run() {
    if (job_.pass == Pass::filter_gradient) return filter_gradient();
    job_.pass == Pass::convolution || is_linear_ ? convolve() : deconvolve();
  }

 private:
  // A block of a matrix. Its rows end in whole vectors, and one more may overrun.
  struct Block {
    Buffer<T> buffer;
    Indices offsets;  // of the rows
    Index rows, columns, pitch = 0;
    T* start;

    T* data() const { return start; }

    Block& view(T* elements, Index height, Index width, Index step) {
      if (step != pitch || height > Index(offsets.size())) offsets = multiples(height, step);
      start = elements, rows = height, columns = width, pitch = step;
      return *this;
    }

    Block& shape(Index height, Index width, Index lanes) {
      const Index step = spread_pitch(width + lanes);
      return view(buffer.reserve(times(height, step)), height, round_up(width, lanes), step);
    }
  };

  struct alignas(128) Workspace {
    Block W, coarse, columns, transposed, sums;
    Unfolding unfolding;
    Lookahead lookahead;
  };

  // An array as a matrix.
  struct Matrix {
    Image image;
    IndexSpace taps, pixels;
  };

  // A linear layer's deconvolution differs only in that W is transposed.
  void convolve() {
    const bool upward = job_.pass == Pass::deconvolution;
    const Index targets = job_.target().channels, depth = upward ? channels_ : taps_;
    const Index together = upward ? schedule_.taps : schedule_.channels,
                step = upward ? schedule_.channels : schedule_.taps;
    const Index across = ceil_div(pixels_, schedule_.pixels), down = ceil_div(targets, together);
    team_.run(job_.groups * across * down, [&](Index item, int member) {
      Workspace& own = workspaces_[member];
      const Index group = item / down / across;
      const Range channels = part(item % down, together, targets),
                  pixels = part(item / down % across, schedule_.pixels, pixels_);
      Matrix source = fine_matrix(group), target = coarse_matrix(group);
      if (upward) std::swap(source, target);
      Block& sums = coarse_by_pixel_ ? own.sums.shape(pixels.count, channels.count, kernels_.lanes)
                                     : own.sums.shape(channels.count, pixels.count, kernels_.lanes);
      for (Index row = 0; row < sums.rows; ++row) {
        T* const to = sums.data() + row * sums.pitch;
        kernels_.fill(to, sums.columns,
                      coarse_by_pixel_ ? 0 : job_.bias_of<T>(group, channels.first + row));
        for (Index i = 0; coarse_by_pixel_ && i < channels.count; ++i)
          to[i] = job_.bias_of<T>(group, channels.first + i);
      }
      for (Index number = 0; number * step < depth; ++number) {
        Team::check_interruption();
        const Range taps = part(number, step, depth);
        const Block& W =
            upward ? read_W(group, taps, channels, own) : read_W(group, channels, taps, own);
        const Block& columns = gather(source, taps, pixels, schedule_.along_taps, own.columns, own);
        if (is_linear_ && pixels.count > 32 && (number + 1) * step < depth) {
          const Range next = part(number + 1, step, depth);
          expect_W(group, upward ? next : channels, upward ? channels : next, own);
          own.lookahead.expect(
              source.image.data + pixels.first * source.pixels.leading_stride +
                  next.first * source.image.strides[0],
              source.image.strides[0] == source.image.item ? next.count * source.image.item : 0,
              pixels.count, source.pixels.leading_stride);
        }
        if (!schedule_.along_taps) {
          const bool is_last = (number + 1) * step >= depth;
          const Index coming = item + is_last;
          const Range next = part(is_last ? 0 : number + 1, step, depth);
          if (coming / down / across == group) {
            expect(source, next, part(coming / down % across, schedule_.pixels, pixels_), own);
            expect_W(group, part(coming % down, together, targets), next, own);
          }
          if (is_last) expect(target, channels, pixels, own, true);
        }
        if (upward) multiply(columns, false, W, sums, true, own);
        else if (schedule_.transposes && coarse_by_pixel_)
          multiply(columns, false, transpose(W, taps.count, own), sums, true, own);
        else if (!schedule_.along_taps) multiply(W, false, columns, sums, true, own);
        else if (coarse_by_pixel_) dots(columns, W, sums);
        else dots(W, columns, sums);
      }
      store(target, channels, pixels, coarse_by_pixel_, sums, own);
    });
  }

  // An item owns a box of the fine array, and adds to it the columns of all pixels that reach it.
  void deconvolve() {
    const Indices sizes = each_axis(&Axis::fine, 0);
    Indices boxes;
    for (size_t i = 0; i < sizes.size(); ++i) boxes.push_back(ceil_div(sizes[i], schedule_.box[i]));
    const Index down = ceil_div(job_.fine.channels, schedule_.fine_channels),
                across = product(boxes);
    team_.run(job_.groups * across * down, [&](Index item, int member) {
      Workspace& own = workspaces_[member];
      const Index group = item / down / across;
      const Range channels = part(item % down, schedule_.fine_channels, job_.fine.channels);
      Indices box = unravel(item / down % across, boxes), starts;
      for (size_t i = 0; i < box.size(); ++i) {
        const Range range = part(box[i], schedule_.box[i], sizes[i]);
        starts.push_back(range.first), box[i] = range.count;
      }
      Block& sums = own.sums.shape(channels.count, product(box), kernels_.lanes);
      for (Index row = 0; row < sums.rows; ++row)
        kernels_.fill(sums.data() + row * sums.pitch, sums.pitch,
                      job_.bias_of<T>(group, channels.first + row));
      add_to_box(group, channels, starts, box, own);
      store(box_matrix(job_.fine, group, starts, box), channels, {0, product(box)}, false, sums,
            own);
    });
  }

  void add_to_box(Index group, Range fine_channels, const Indices& starts, const Indices& box,
                  Workspace& own) const {
    Indices firsts, counts, origins;
    for (size_t i = 0; i < box.size(); ++i) {
      const Axis& axis = job_.axes[i];
      const Index low = starts[i] + axis.pad, span = (axis.kernel - 1) * axis.dilate;
      firsts.push_back(std::max<Index>(ceil_div(low - span, axis.stride), 0));
      counts.push_back(std::min(ceil_div(low + box[i], axis.stride), axis.coarse) - firsts[i]);
      if (counts[i] <= 0) return;
      if (i > 0) origins.push_back(firsts[i] * axis.stride - low);
    }
    const Matrix coarse = box_matrix(job_.coarse, group, firsts, counts);
    const Indices strides = packed_strides(box, sizeof(T));
    const Matrix fine{{reinterpret_cast<char*>(own.sums.data()), sizeof(T), spatial(box),
                       spatial(strides), origins},
                      {fine_channels.count, own.sums.pitch * Index(sizeof(T)),
                       each_axis(&Axis::kernel), each_axis(&Axis::dilate)},
                      {counts[0], strides[0], spatial(counts), each_axis(&Axis::stride)}};
    const Index all_taps = fine.taps.size(), all_pixels = fine.pixels.size();
    // Without a kernel, the columns are the box itself.
    const bool in_place = !schedule_.along_taps && job_.taps == 1 && counts == box &&
                          std::all_of(job_.axes.begin(), job_.axes.end(),
                                      [](const Axis& axis) { return axis.stride == 1; }) &&
                          all_taps <= schedule_.taps && all_pixels <= schedule_.pixels;
    for (Index across = 0; across * schedule_.pixels < all_pixels; ++across)
      for (Index down = 0; down * schedule_.taps < all_taps; ++down) {
        Team::check_interruption();
        const Range pixels = part(across, schedule_.pixels, all_pixels),
                    taps = part(down, schedule_.taps, all_taps);
        Block& columns = in_place ? own.sums
                         : schedule_.along_taps
                             ? own.columns.shape(pixels.count, taps.count, kernels_.lanes)
                             : own.columns.shape(taps.count, pixels.count, kernels_.lanes);
        for (Index number = 0; number * schedule_.channels < channels_; ++number) {
          const Range channels = part(number, schedule_.channels, channels_);
          const Block& W = read_W(group, channels,
                                  {fine_channels.first * job_.taps + taps.first, taps.count}, own);
          if (down == 0 || channels.count < channels_)
            gather(coarse, channels, pixels, coarse_by_pixel_, own.coarse, own);
          if (const Index next = number + 1; next * schedule_.channels < channels_) {
            const Range coming = part(next, schedule_.channels, channels_);
            expect(coarse, coming, pixels, own);
            expect_W(group, coming, {fine_channels.first * job_.taps + taps.first, taps.count},
                     own);
          } else if (in_place) {
            expect(box_matrix(job_.fine, group, starts, box), fine_channels, pixels, own, true);
          }
          if (schedule_.along_taps)
            multiply(own.coarse, !coarse_by_pixel_, W, columns, number > 0, own);
          else multiply(W, true, own.coarse, columns, in_place || number > 0, own);
        }
        if (!in_place)
          unfold(fine, taps, pixels, schedule_.along_taps, columns, own, kernels_.add_rows);
      }
  }

  void filter_gradient() {
    const Index steps = ceil_div(pixels_, schedule_.pixels),
                parts = std::min(schedule_.parts, steps);
    const Index across = ceil_div(taps_, schedule_.taps),
                down = ceil_div(channels_, schedule_.channels);
    const bool along_taps = schedule_.along_taps,
               is_transposed = !along_taps && schedule_.transposes;
    const PartialSums<T> partial(job_, parts);
    team_.run(parts * job_.groups * down * across, [&](Index item, int member) {
      Workspace& own = workspaces_[member];
      const Index group = item / across / down % job_.groups,
                  share = item / across / down / job_.groups;
      const Range taps = part(item % across, schedule_.taps, taps_),
                  channels = part(item / across % down, schedule_.channels, channels_);
      const Matrix coarse_array = coarse_matrix(group), fine = fine_matrix(group);
      T* const W = partial[share] + (group * channels_ + channels.first) * taps_ + taps.first;
      Block& sums = is_transposed ? own.sums.shape(taps.count, channels.count, kernels_.lanes)
                                  : own.sums.shape(channels.count, taps.count, kernels_.lanes);
      for (Index begin = steps * share / parts, step = begin; step < steps * (share + 1) / parts;
           ++step) {
        Team::check_interruption();
        const Range pixels = part(step, schedule_.pixels, pixels_);
        const Block& coarse =
            gather(coarse_array, channels, pixels, coarse_by_pixel_, own.coarse, own);
        const Block& columns = gather(fine, taps, pixels, along_taps, own.columns, own);
        if (step + 1 < steps) {
          expect(coarse_array, channels, part(step + 1, schedule_.pixels, pixels_), own);
          expect(fine, taps, part(step + 1, schedule_.pixels, pixels_), own);
        }
        if (step + 1 == steps * (share + 1) / parts)
          own.lookahead.expect(reinterpret_cast<char*>(W), taps.count * sizeof(T), channels.count,
                               taps_ * sizeof(T));
        const bool adds = step > begin;
        if (along_taps) multiply(coarse, coarse_by_pixel_, columns, sums, adds, own);
        else if (is_transposed)
          multiply(columns, false, transpose(coarse, pixels.count, own), sums, adds, own);
        else multiply(coarse, false, transpose(columns, pixels.count, own), sums, adds, own);
      }
      const Block& result = is_transposed ? transpose(sums, channels.count, own) : sums;
      for (Index row = 0; row < channels.count; ++row)
        std::memcpy(W + row * taps_, result.data() + row * result.pitch, taps.count * sizeof(T));
    });
    partial.add_up(team_);
  }

  // c (+)= a b, or the same with the transpose of a.
  void multiply(const Block& a, bool is_transposed, const Block& b, Block& c, bool accumulate,
                Workspace& own) const {
    own.lookahead.multiply(kernels_,
                           {c.rows, c.columns, b.rows, a.data(), is_transposed ? 1 : a.pitch,
                            is_transposed ? a.pitch : 1, b.data(), b.offsets.data(), c.data(),
                            c.offsets.data(), accumulate},
                           b.rows);
  }

  // With several taps, a block's rows overlap, and most are in the cache anyway.
  void expect(const Matrix& matrix, Range taps, Range pixels, Workspace& own,
              bool is_result = false) const {
    if (schedule_.along_taps || matrix.taps.spatial() > 1) return;
    own.unfolding.each_row(
        matrix.image, matrix.taps, taps, matrix.pixels, pixels, static_cast<T*>(nullptr), 0,
        [&](const Rows<T>& rows) {
          for (const RowRun* run = rows.runs; run < rows.runs + rows.run_count; ++run)
            own.lookahead.expect(rows.elements + run->bytes, run->count * rows.stride, rows.rows,
                                 rows.row_stride, is_result ? job_.to_other() : 0);
        });
  }

  void expect_W(Index group, Range channels, Range taps, Workspace& own) const {
    if (schedule_.reads_W_in_place && !schedule_.transposes) return;
    own.lookahead.expect(
        job_.W + job_.filter_bytes(group, channels.first, 0) + taps.first * job_.W_item,
        taps.count * job_.W_item, channels.count, taps_ * job_.W_item);
  }

  // c += a times the transpose of b.
  void dots(const Block& a, const Block& b, Block& c) const {
    kernels_.dots({a.rows, b.rows, a.columns, a.data(), a.pitch, b.data(), b.offsets.data(),
                   c.data(), c.pitch});
  }

  void store(const Matrix& result, Range channels, Range pixels, bool by_pixel, Block& sums,
             Workspace& own) const {
    Epilogue<T> epilogue(job_);
    unfold(result, channels, pixels, by_pixel, sums, own, [&](Rows<T> rows) {
      if (!epilogue) return kernels_.put_rows(rows);
      for (Index left = std::exchange(rows.rows, 1); left-- > 0;
           rows.elements += rows.row_stride, rows.matrix += rows.pitch) {
        kernels_.put_rows(rows);
        for (const RowRun* run = rows.runs; run < rows.runs + rows.run_count; ++run)
          epilogue.add(rows.elements + run->bytes, run->count, rows.stride);
      }
    });
  }

  const Block& transpose(const Block& block, Index columns, Workspace& own) const {
    Block& result = own.transposed.shape(columns, block.rows, kernels_.lanes);
    for (Index row = 0; row < block.rows; row += kernels_.lanes)
      kernels_.to_lanes({reinterpret_cast<char*>(block.data() + row * block.pitch), sizeof(T),
                         block.pitch * Index(sizeof(T)), sizeof(T),
                         std::min(kernels_.lanes, block.rows - row), columns, result.data() + row,
                         result.offsets.data()});
    return result;
  }

  const Block& read_W(Index group, Range channels, Range taps, Workspace& own) const {
    const bool has_vectors = schedule_.along_taps,
               is_transposed = !has_vectors && job_.pass == Pass::deconvolution;
    if (schedule_.reads_W_in_place && job_.W_item == sizeof(T) && !is_transposed &&
        (!has_vectors || taps.count % kernels_.lanes == 0))
      return own.W.view(
          reinterpret_cast<T*>(job_.W + job_.filter_bytes(group, channels.first, 0)) + taps.first,
          channels.count, taps.count, taps_);
    Block& W = own.W.shape(channels.count, taps.count, kernels_.lanes);
    const RowRun run{taps.first * job_.W_item, 0, taps.count};
    kernels_.get_rows({job_.W + job_.filter_bytes(group, channels.first, 0), job_.W_item,
                       job_.W_item, taps_ * job_.W_item, &run, 1, W.data(), W.pitch, W.rows,
                       taps.count, false});
    return W;
  }

  const Block& gather(const Matrix& matrix, Range taps, Range pixels, bool by_pixel, Block& block,
                      Workspace& own) const {
    block.shape((by_pixel ? pixels : taps).count, (by_pixel ? taps : pixels).count, kernels_.lanes);
    unfold(matrix, taps, pixels, by_pixel, block, own, kernels_.get_rows);
    return block;
  }

  template <class Move>
  void unfold(const Matrix& matrix, Range taps, Range pixels, bool by_pixel, Block& block,
              Workspace& own, Move move) const {
    if (by_pixel)
      own.unfolding.each_row(matrix.image, matrix.pixels, pixels, matrix.taps, taps, block.data(),
                             block.pitch, move);
    else
      own.unfolding.each_row(matrix.image, matrix.taps, taps, matrix.pixels, pixels, block.data(),
                             block.pitch, move);
  }

  Matrix fine_matrix(Index group) const {
    if (is_linear_) return row_matrix(job_.fine, group);
    Indices origins = each_axis(&Axis::pad);
    for (Index& origin : origins) origin = -origin;
    const Array& fine = job_.fine;
    return {
        {fine.channel(group, 0), fine.item, each_axis(&Axis::fine), spatial(fine.strides), origins},
        {fine.channels, fine.channel_stride, each_axis(&Axis::kernel), each_axis(&Axis::dilate)},
        {job_.axes[0].coarse, fine.strides[0], each_axis(&Axis::coarse), each_axis(&Axis::stride)}};
  }

  Matrix coarse_matrix(Index group) const {
    if (coarse_by_pixel_) return row_matrix(job_.coarse, group);
    return box_matrix(job_.coarse, group, Indices(job_.axes.size()), each_axis(&Axis::coarse, 0));
  }

  // With one pixel a sample, the channels can be one run.
  Matrix row_matrix(const Array& array, Index group) const {
    return {{array.channel(group, 0), array.item, {array.channels}, {array.channel_stride}, {0}},
            {1, 0, {array.channels}, {1}},
            {pixels_, array.strides[0], {1}, {1}}};
  }

  // The pixels of a box as they lie, with a tap for each channel.
  static Matrix box_matrix(const Array& array, Index group, const Indices& starts,
                           const Indices& box) {
    char* data = array.channel(group, 0);
    for (size_t i = 0; i < box.size(); ++i) data += starts[i] * array.strides[i];
    const Indices ones(box.size() - 1, 1);
    return {{data, array.item, spatial(box), spatial(array.strides), Indices(ones.size())},
            {array.channels, array.channel_stride, ones, ones},
            {box[0], array.strides[0], spatial(box), ones}};
  }

  Indices each_axis(Index Axis::* field, size_t first = 1) const {
    Indices values;
    values.reserve(job_.axes.size());
    for (size_t i = first; i < job_.axes.size(); ++i) values.push_back(job_.axes[i].*field);
    return values;
  }

  static Indices spatial(const Indices& with_batch) {
    return {with_batch.begin() + 1, with_batch.end()};
  }

  static Range part(Index number, Index size, Index whole) {
    return {number * size, std::min(size, whole - number * size)};
  }

  const Job& job_;
  const GemmSchedule& schedule_;
  const Kernels<T>& kernels_;
  const Index channels_, taps_, pixels_;  // of a group's matrices
  const bool coarse_by_pixel_;
  const bool is_linear_;  // The fine array is such a matrix too.
  Team team_;
  std::vector<Workspace> workspaces_;
};
