// The Winograd method: vectors run along the channels, so it suits dense layers and tiny maps.
#pragma once

#include "filters.hpp"
#include "finiteness.hpp"
#include "guard.hpp"
#include "kept.hpp"
#include "lookahead.hpp"
#include "partial_sums.hpp"
#include "devices/cpu/src/team.hpp"

// As chosen by winograd.py.
struct WinogradSchedule {
  Indices tile, box;  // for each axis: coarse pixels in a tile, and tiles in a box
  Index coarse_strip, fine_strip;
  Index strips_per_block;  // of the rows of a panel
  Index boxes_per_round;   // whose spectra are kept at a time
  Index parts;             // of the rounds, each with its own sum of the filter gradient
  bool keeps_W;            // transformed once, instead of for each box
  double ratio;            // for the guard
  std::vector<double>
      matrices;  // for each axis: those of the coarse pixels, the fine pixels and the taps
};

inline std::vector<TileAxis> tile_axes(const Job& job, const WinogradSchedule& schedule) {
  std::vector<TileAxis> axes;
  for (size_t i = 0; i < job.axes.size(); ++i) {
    const Index taps = ceil_div(job.axes[i].kernel, job.axes[i].stride);
    axes.push_back({schedule.tile[i], taps, schedule.tile[i] + taps - 1});
  }
  return axes;
}

template <class T>
class Winograd {
 public:
  Winograd(const Job& job, const WinogradSchedule& schedule, const Kernels<T>& kernels)
      : job_(job),
        schedule_(schedule),
        kernels_(kernels),
        axes_(tile_axes(job, schedule)),
        coarse_(job, false, schedule.coarse_strip, axes_, kernels),
        fine_(job, true, schedule.fine_strip, axes_, kernels),
        filters_(job, axes_, coarse_, fine_, kernels),
        down_(job.pass == Pass::convolution ? fine_ : coarse_),
        across_(job.pass == Pass::convolution ? coarse_ : fine_),
        per_block_(std::min(schedule.strips_per_block, down_.strips)),
        blocks_(ceil_div(down_.strips, per_block_)),
        pitch_(times(per_block_, down_.width)),
        team_(job.threads),
        workspace_(team_.size()) {
    const double* values = schedule.matrices.data();
    for (size_t i = 0; i < axes_.size(); ++i) {
      const TileAxis& axis = axes_[i];
      values += coarse_.matrices.emplace_back(values, axis.points, axis.tile).values.size();
      values += fine_.matrices.emplace_back(values, axis.points, axis.points).values.size();
      values += filters_.matrices.emplace_back(values, axis.points, axis.taps).values.size();
      cut_into_boxes(i);
    }
    spectrum_size_ = times(filters_.points, product(box_));
    peaks_pitch_ = round_up(times(spectrum_size_, down_.width / down_.strip), 16) + 16;
    panel_rows_ = multiples(std::max(pitch_, product(box_)), filters_.columns);
    tile_rows_ = multiples(product(box_), across_.width);
  }

  void run(Finiteness& gradient) {
    job_.pass == Pass::filter_gradient ? filter_gradient(gradient) : correlate();
  }

 private:
  struct alignas(128) Workspace {
    typename Side<T>::Workspace side;
    typename Filters<T>::Workspace filters;
    Buffer<T> down, across, shared, peaks;
    Lookahead lookahead;
  };

  // A deconvolution's boxes overlap, so that each completes its pixels and none adds to another's.
  void cut_into_boxes(size_t i) {
    const Axis& axis = job_.axes[i];
    const bool upward = job_.pass == Pass::deconvolution;
    const Index tile = axes_[i].tile, overlap = upward ? axes_[i].taps - 1 : 0;
    pixels_.push_back(
        upward ? std::max(axis.coarse, ceil_div(axis.fine + axis.pad, axis.stride) - overlap)
               : axis.coarse);
    const Index most = std::max(schedule_.box[i], overlap / tile + 1);
    const Index count =
        std::max<Index>(ceil_div(pixels_[i] - overlap, times(most, tile) - overlap), 1);
    box_.push_back(ceil_div(pixels_[i] + (count - 1) * overlap, count * tile));
    const Index covered = box_[i] * tile;
    advances_.push_back(covered >= pixels_[i] ? covered : covered - overlap);
    boxes_.push_back(1 + ceil_div(std::max<Index>(pixels_[i] - covered, 0), advances_[i]));
  }

  TileBox box_at(Index number) const {
    TileBox box{unravel(number, boxes_), {}, {}, {}};
    for (size_t i = 0; i < axes_.size(); ++i) {
      const bool is_last = box.start[i] + 1 == boxes_[i];
      const Index start = box.start[i] *= advances_[i], overlap = axes_[i].taps - 1;
      box.tiles.push_back(std::min(box_[i], ceil_div(pixels_[i] - start, axes_[i].tile)));
      box.first.push_back(start ? start + overlap : 0);
      box.stop.push_back(start + box.tiles[i] * axes_[i].tile + (is_last ? overlap : 0));
    }
    return box;
  }

  typename Filters<T>::Block block_at(Index group, Index block, Index strip) const {
    return {group, block * per_block_, std::min(per_block_, down_.strips - block * per_block_),
            strip};
  }

  // A box's spectra on the side of the rows are [block][point][tile][pitch].
  void analyse_down(const TileBox& box, Index group, Index strip, T* spectra, T* peaks,
                    Workspace& workspace) const {
    T* const spectrum =
        spectra + strip / per_block_ * spectrum_size_ * pitch_ + strip % per_block_ * down_.width;
    down_.analyse(box, group, strip, spectrum, pitch_,
                  peaks ? peaks + strip * peaks_pitch_ : nullptr, workspace.side);
  }

  // Calls visit(column, point, matrix) for the transformed panels of a block.
  template <class Visit>
  void transform_W(const typename Filters<T>::Block& block, Interval visits, Workspace& workspace,
                   Visit visit) const {
    filters_.read(block, workspace.filters);
    for (Index column = 0; column < across_.width; column += filters_.columns)
      filters_.each_point(block, column, visits, workspace.filters,
                          [&](Index point, const T* matrix) { visit(column, point, matrix); });
  }

  // The kept matrices are [group][strip][block][panel][point][row][lane].
  Index kept_at(Index group, Index strip, Index number, Index column, Index point) const {
    const Index block = (group * across_.strips + strip) * down_.strips + number * per_block_;
    return block * down_.width * across_.width * filters_.points +
           (column * filters_.points + point * filters_.columns) *
               filters_.rows(block_at(group, number, strip));
  }

  Interval points_of(Index share, Index shares) const {
    return {filters_.points * share / shares, filters_.points * (share + 1) / shares};
  }

  // Into which the points of some strips are cut, to keep all threads busy. Each share reads W.
  Index shares_for(Index strips) const {
    const auto time = [&](Index shares) {
      return ceil_div(strips * shares, team_.size()) *
             (1.0 / shares + (schedule_.keeps_W ? 0.01 : 0.05));
    };
    Index best = 1;
    for (Index shares = 2; shares <= std::min<Index>(filters_.points, team_.size()); ++shares)
      if (time(shares) < time(best)) best = shares;
    return best;
  }

  void keep_W(T* all) {
    const Index strips = job_.groups * across_.strips;
    const Index shares = std::clamp<Index>(team_.size() / (strips * blocks_), 1, filters_.points);
    team_.run(strips * blocks_ * shares, [&](Index item, int member) {
      const Index unit = item / shares, number = unit % blocks_,
                  strip = unit / blocks_ % across_.strips, group = unit / blocks_ / across_.strips;
      const auto block = block_at(group, number, strip);
      transform_W(block, points_of(item % shares, shares), workspace_[member],
                  [&](Index column, Index point, const T* matrix) {
                    std::copy_n(matrix, filters_.rows(block) * filters_.columns,
                                all + kept_at(group, strip, number, column, point));
                  });
    });
  }

  // A box on its way through the products.
  struct Spectra {
    TileBox box;
    Index group;
    const T* source;
    bool is_far = false;  // whether other cores have made it
    T* result = nullptr;  // of one strip
  };

  // Some points of the results' spectra, for boxes of one group. Each matrix of W serves them all.
  void multiply(const Spectra* first, const Spectra* stop, Index strip, Interval visits,
                Workspace& workspace) const {
    // The processor's own fetching keeps up with long products, unless many cores compete.
    const bool waits_for_W = schedule_.keeps_W && (product(box_) <= 32 || team_.size() > 4);
    for (Index number = 0; number < blocks_; ++number) {
      Team::check_interruption();
      const auto block = block_at(first->group, number, strip);
      const auto add_product = [&](Index column, Index point, const T* matrix) {
        for (const Spectra* each = first; each != stop; ++each) {
          const Index tiles = product(each->box.tiles);
          const T* const a = each->source + (number * spectrum_size_ + point * tiles) * pitch_;
          // Both operands of the next point follow those of this one.
          if (each->is_far) workspace.lookahead.expect(a + tiles * pitch_, tiles * pitch_);
          if (waits_for_W && each == first)
            workspace.lookahead.expect(matrix + filters_.rows(block) * filters_.columns,
                                       filters_.rows(block) * filters_.columns);
          workspace.lookahead.multiply(
              kernels_,
              {tiles, filters_.columns, filters_.rows(block), a, pitch_, 1, matrix,
               panel_rows_.data(), each->result + point * tiles * across_.width + column,
               tile_rows_.data(), number > 0},
              1);
        }
      };
      if (!schedule_.keeps_W) transform_W(block, visits, workspace, add_product);
      for (Index column = 0; schedule_.keeps_W && column < across_.width;
           column += filters_.columns)
        for (Index point = visits.first; point < visits.stop; ++point)
          add_product(column, point, W_ + kept_at(first->group, strip, number, column, point));
    }
  }

  void complete_strip(Spectra own, Index strip, Workspace& workspace) const {
    own.result = workspace.across.reserve(times(spectrum_size_, across_.width));
    multiply(&own, &own + 1, strip, {0, filters_.points}, workspace);
    across_.synthesise(own.box, own.group, strip, own.result, across_.width, workspace.side);
  }

  // Strips that are left over are shared out by points, and then synthesised in narrow pieces.
  void complete_strips(const std::vector<Spectra>& boxes) {
    const Index count = boxes.size(), items = count * across_.strips;
    Index left = items % team_.size();
    if (left > team_.size() * 3 / 4) left = 0;
    team_.run(items - left, [&](Index item, int member) {
      complete_strip(boxes[item % count], item / count, workspace_[member]);
    });
    if (!left) return;
    std::vector<Spectra> rest;
    Indices starts;  // of the runs that have their filters in common
    const auto strip_of = [&](Index i) { return (items - left + i) / count; };
    for (Index i = 0; i < left; ++i) {
      rest.push_back(boxes[(items - left + i) % count]);
      rest[i].result = workspace_[i].shared.reserve(times(spectrum_size_, across_.width));
      if (!i || strip_of(i) != strip_of(i - 1) || rest[i].group != rest[i - 1].group)
        starts.push_back(i);
    }
    const Index runs = starts.size(), shares = shares_for(runs);
    starts.push_back(left);
    team_.run(runs * shares, [&](Index item, int member) {
      const Index start = starts[item / shares];
      multiply(rest.data() + start, rest.data() + starts[item / shares + 1], strip_of(start),
               points_of(item % shares, shares), workspace_[member]);
    });
    const Side<T> narrow = across_.narrowed(team_.size() / left);
    const Index pieces = across_.strip / narrow.strip;
    team_.run(left * pieces, [&](Index item, int member) {
      const Spectra& own = rest[item / pieces];
      narrow.synthesise(own.box, own.group, strip_of(item / pieces) * pieces + item % pieces,
                        own.result + item % pieces * narrow.width, across_.width,
                        workspace_[member].side);
    });
  }

  void correlate() {
    const Index boxes = product(boxes_), units = job_.groups * boxes,
                size = times(spectrum_size_, blocks_ * pitch_);
    if (schedule_.keeps_W)
      W_ = kept_.take(job_, 0,
                      product({job_.groups, across_.strips, across_.width, down_.strips,
                               down_.width, filters_.points}),
                      [&](T* all) { keep_W(all); });
    Guard<T> guard(job_, axes_, schedule_.ratio, kernels_, team_);
    const auto check = [&](const TileBox& box, Index group, T* peaks) {
      guard.check(box, group, down_.region(box, false), across_.region(box, &across_ == &fine_),
                  peaks, down_.strips, peaks_pitch_);
    };
    const auto reserve = [&](Workspace& workspace) {
      workspace.down.reserve(size), workspace.peaks.reserve(times(down_.strips, peaks_pitch_));
    };
    // Whole boxes keep their spectra in one core's cache. Those left over are shared out by strips.
    // Among many cores, some are always quicker, and take a few more at no cost.
    const Index cores = team_.size(), left = units % cores;
    const bool shares = 8 * left <= 5 * cores && (cores < 8 || units < 3 * cores);
    const Index whole = schedule_.boxes_per_round >= cores ? units - shares * left : 0;
    team_.run(whole, [&](Index unit, int member) {
      Workspace& workspace = workspace_[member];
      const TileBox box = box_at(unit % boxes);
      reserve(workspace);
      T *const spectra = workspace.down.data(), *const peaks = workspace.peaks.data();
      for (Index strip = 0; strip < down_.strips; ++strip)
        analyse_down(box, unit / boxes, strip, spectra, peaks, workspace);
      // Threads that start with different parts of W bring it from memory together.
      for (Index strip = 0; strip < across_.strips; ++strip)
        complete_strip({box, unit / boxes, spectra}, (strip + member) % across_.strips, workspace);
      check(box, unit / boxes, peaks);
    });
    for (Index first = whole, count; first < units; first += count) {
      count = ceil_div(units - first, ceil_div(units - first, schedule_.boxes_per_round));
      std::vector<Spectra> round;
      for (Index unit = first; unit < first + count; ++unit) {
        reserve(workspace_[unit - first]);
        round.push_back({box_at(unit % boxes), unit / boxes, workspace_[unit - first].down.data(),
                         team_.size() > 1});
      }
      team_.run(count * down_.strips, [&](Index item, int member) {
        const Index i = item / down_.strips;
        analyse_down(round[i].box, round[i].group, item % down_.strips, workspace_[i].down.data(),
                     workspace_[i].peaks.data(), workspace_[member]);
      });
      complete_strips(round);
      team_.run(count, [&](Index i, int) {
        check(round[i].box, round[i].group, workspace_[i].peaks.data());
      });
    }
  }

  // With one part, the threads share each round. With more, each takes whole parts.
  void filter_gradient(Finiteness& gradient) {
    const Index rounds = ceil_div(product(boxes_), schedule_.boxes_per_round),
                parts = std::min(schedule_.parts, rounds);
    const PartialSums<T> partial(job_, parts);
    const auto sum_part = [&](Index item, Team& team, Workspace* members) {
      const Index part = item % parts, begin = rounds * part / parts,
                  stop = rounds * (part + 1) / parts;
      for (Index round = begin; round < stop; ++round)
        add_round(item / parts, round, partial[part], round > begin,
                  round + 1 == stop ? &gradient : nullptr, team, members);
    };
    for (Index group = 0; parts == 1 && group < job_.groups; ++group)
      sum_part(group, team_, workspace_.data());
    team_.run(parts > 1 ? job_.groups * parts : 0, [&](Index item, int member) {
      Team alone(1);
      sum_part(item, alone, &workspace_[member]);
    });
    partial.add_up(team_);
  }

  void add_round(Index group, Index round, T* W, bool accumulate, Finiteness* checked, Team& team,
                 Workspace* members) const {
    Team::check_interruption();
    std::vector<TileBox> boxes;
    Indices tiles;
    const Index first = round * schedule_.boxes_per_round,
                count = std::min(schedule_.boxes_per_round, product(boxes_) - first);
    for (Index i = 0; i < count; ++i)
      tiles.push_back(product(boxes.emplace_back(box_at(first + i)).tiles));
    const Index down_size = times(spectrum_size_, blocks_ * pitch_),
                strip_size = times(spectrum_size_, across_.width);
    T* const downs = members->down.reserve(times(count, down_size));
    T* const acrosses = members->across.reserve(times(count * across_.strips, strip_size));
    const Index strips = across_.strips + down_.strips;
    team.run(count * strips, [&](Index item, int member) {
      const Index i = item / strips, strip = item % strips;
      if (strip >= across_.strips)
        return analyse_down(boxes[i], group, strip - across_.strips, downs + i * down_size, nullptr,
                            members[member]);
      across_.analyse(boxes[i], group, strip, acrosses + (i * across_.strips + strip) * strip_size,
                      across_.width, nullptr, members[member].side);
    });
    team.run(blocks_ * across_.strips, [&](Index item, int member) {
      const Index number = item % blocks_, strip = item / blocks_;
      const auto block = block_at(group, number, strip);
      typename Filters<T>::Workspace& workspace = members[member].filters;
      filters_.reserve(block, workspace);
      for (Index column = 0; column < across_.width; column += filters_.columns)
        filters_.from_points(block, column, workspace, [&](Index point, T* matrix) {
          for (Index i = 0; i < count; ++i) {
            const T* const down =
                downs + i * down_size + (number * spectrum_size_ + point * tiles[i]) * pitch_;
            const T* const across = acrosses + (i * across_.strips + strip) * strip_size +
                                    point * tiles[i] * across_.width;
            kernels_.multiply({filters_.rows(block), filters_.columns, tiles[i], down, 1, pitch_,
                               across + column, tile_rows_.data(), matrix, panel_rows_.data(),
                               i > 0});
          }
        });
      filters_.write(block, W, accumulate, workspace);
      const Index row = block.first * down_.strip, column = strip * across_.strip;
      if (checked)
        checked->check(W + job_.filter_bytes(group, row, column) / sizeof(T),
                       std::min(across_.strip, job_.fine.channels - column) * job_.taps,
                       std::min(block.count * down_.strip, job_.coarse.channels - row),
                       job_.fine.channels * job_.taps);
    });
  }

  const Job& job_;
  const WinogradSchedule& schedule_;
  const Kernels<T>& kernels_;
  const std::vector<TileAxis> axes_;
  Side<T> coarse_, fine_;
  Filters<T> filters_;
  const Side<T>&down_, &across_;  // the sides of a panel's rows, and of its lanes
  const Index per_block_, blocks_, pitch_;
  Indices pixels_, box_, advances_, boxes_;  // for each axis
  Index spectrum_size_;                      // for each lane of a full box
  Index peaks_pitch_;                        // between strips
  Indices panel_rows_, tile_rows_;
  Kept<T> kept_;
  const T* W_ = nullptr;  // transformed, if it is kept
  Team team_;
  std::vector<Workspace> workspace_;
};
