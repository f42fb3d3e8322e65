// The pixels of an array that lie in one box of one channel's planes: see planes.hpp.
#pragma once

#include <numeric>

#include "kernels.hpp"

// Runs go along the last axis. Their bytes count from the box's corner in the array.
struct Runs {
  struct Run {
    Index bytes, place, count, phase;
  };
  struct Pixel {
    Index bytes, place;
  };

  Index pixel_stride, ways, pitch;
  std::vector<Run> runs = {};
  std::vector<Interval> spans = {};  // in bytes: the runs, joined where they touch
  // Quicker forms. Packed numbers of the type that is summed have pieces, if they go 1, 2 or 4
  // ways. Otherwise, runs that are too short for vectors are replaced by their pixels.
  std::vector<Pieces::Piece> pieces = {};
  std::vector<std::int32_t> starts = {};
  std::vector<Pixel> pixels = {};

  bool has_pieces() const { return !starts.empty(); }
  Pieces as_pieces() const { return {pieces.data(), starts.data()}; }

  void add(const Run& run) {
    const bool touches = !spans.empty() && spans.back().stop == run.bytes;
    if (!touches) spans.push_back({run.bytes, 0});
    spans.back().stop = run.bytes + run.count * pixel_stride;
    if (touches && ways == 1 && run.place == runs.back().place + runs.back().count)
      runs.back().count += run.count;
    else runs.push_back(run);
  }

  void quicken(Index planes, Index lanes, int item) {
    if (pixel_stride == item && (ways == 1 || ways == 2 || ways == 4))
      list_pieces(planes, lanes, item);
    else list_pixels(lanes);
  }

 private:
  void list_pieces(Index planes, Index lanes, int item) {
    const int shift = __builtin_ctzll(lanes);
    // Where a run starts once its planes are interleaved.
    const auto start_of = [&](const Run& run) {
      return run.place + (ways > 1 ? run.place % (ways * pitch) * (ways - 1) + run.phase : 0);
    };
    starts.assign((planes * pitch >> shift) + 2, 0);
    for (const Run& run : runs)
      for (Index start = start_of(run), i = start >> shift; i << shift < start + run.count; ++i)
        ++starts[i + 2];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    pieces.resize(starts.back());
    for (const Run& run : runs) {
      const Index start = start_of(run), stop = start + run.count, zero = run.bytes / item - start;
      for (Index i = start >> shift, at = i << shift; at < stop; ++i, at += lanes)
        pieces[starts[i + 1]++] = {
            zero + at, (1u << std::min(stop - at, lanes)) - (1u << std::max<Index>(start - at, 0))};
    }
  }

  void list_pixels(Index lanes) {
    const auto is_short = [&](const Run& run) {
      return run.count < std::clamp<Index>(ways * (lanes + 1) - 1, 16, 48);
    };
    if (!std::all_of(runs.begin(), runs.end(), is_short)) return;
    for (Run run : runs)
      for (Index i = 0; i < run.count; ++i) {
        pixels.push_back({run.bytes + i * pixel_stride, run.place + run.phase * pitch});
        if (++run.phase == ways) run.phase = 0, ++run.place;
      }
    runs.clear();
  }
};
