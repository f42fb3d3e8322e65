// Weighted sums or maxima over windows that are products of one list of taps for each axis.

#include "devices/cpu/src/binding.hpp"
#include "devices/cpu/src/buffer.hpp"

namespace {

// One axis's taps, in compressed rows: see taps.py.
struct Table {
  const Index *starts, *inputs;
  const double* weights;
  Index outputs, longest = 0;

  Table(const std::vector<View>& arrays, Index size, Index outsize) : outputs(outsize) {
    require(arrays.size() == 3, "a table has three arrays");
    for (const View& array : arrays)
      require(array.item == 8 && array.is_packed(), "a table's arrays are packed, of 64 bits");
    starts = reinterpret_cast<const Index*>(arrays[0].data);
    inputs = reinterpret_cast<const Index*>(arrays[1].data);
    weights = reinterpret_cast<const double*>(arrays[2].data);
    require(arrays[0].size() == outputs + 1 && starts[0] == 0 &&
                std::is_sorted(starts, starts + outputs + 1) &&
                starts[outputs] <= std::min(arrays[1].size(), arrays[2].size()) &&
                std::all_of(inputs, inputs + starts[outputs],
                            [&](Index input) { return input >= 0 && input < size; }),
            "a table does not fit the arrays");
    for (Index i = 0; i < outputs; ++i) longest = std::max(longest, starts[i + 1] - starts[i]);
  }

  // Whether an output is the same as the one before, as in unpooling.
  bool repeats(Index output) const {
    if (output == 0) return false;
    const Index before = starts[output - 1], first = starts[output], stop = starts[output + 1];
    return std::equal(inputs + before, inputs + first, inputs + first, inputs + stop) &&
           std::equal(weights + before, weights + first, weights + first);
  }
};

// Consecutive rows of the result, or a range of their columns. Equal rows count as one.
struct Band {
  static constexpr int most_rows = 16;

  struct Source {
    char* data;
    double weight;
  };

  int item;
  Index stride;  // of the last axis of x
  Index first_input, inputs, first_output, outputs;
  int rows;
  std::vector<Source> sources;  // the rows of x that feed each row, one row's after another's
  Index ends[most_rows];        // of each row's sources
  Index copies[most_rows];      // of each row
  Run target;
  std::intptr_t* taps;

  Index pitch() const { return spread_pitch(std::max(inputs, outputs)); }
};

}  // namespace

#define SIMD_SOURCE "operators/resampling/band.inc"
#include "devices/cpu/src/each_level.hpp"

namespace {

using Tables = std::vector<std::vector<View>>;

class Resampling {
 public:
  Resampling(const Tables& tables, const Reals& x, const Result& y, const View* taps)
      : x_(x), y_(y), taps_(taps) {
    require(!tables.empty() && x.shape.size() == tables.size() + 2 &&
                y.shape.size() == x.shape.size() && y.shape[0] == x.shape[0] &&
                y.shape[1] == x.shape[1] && y.is_packed(),
            "the arrays must be (n, channels, ...), with a table for each further axis");
    for (size_t i = 0; i < tables.size(); ++i)
      tables_.emplace_back(tables[i], x.shape[i + 2], y.shape[i + 2]);
    repeats_.resize(y.shape.end()[-2]);
    for (size_t row = 0; tables.size() > 1 && !taps && row < repeats_.size(); ++row)
      repeats_[row] = tables_.end()[-2].repeats(row);
  }

  void run(const Call& call) const {
    // Long sums would lose digits in float, and it numbers no more than 2^24 taps.
    Index taps = 1, longest = 0;
    for (size_t i = 0; i < tables_.size(); ++i) {
      if (i + 1 == tables_.size()) longest = taps;
      taps = times(taps, tables_[i].longest);
    }
    longest = std::max(longest, tables_.back().longest);
    x_.item == 8 || longest > 1024 ? run<double>(call) : run<float>(call);
  }

 private:
  template <class T>
  void run(const Call& call) const {
    const auto resample_band = AT_LEVEL(call.level, bands<T>[taps_ != nullptr]);
    const Table& last = tables_.back();
    const Indices outer(y_.shape.begin(), y_.shape.end() - 1);
    const Index lanes = AT_LEVEL(call.level, lanes<T>), rows = product(outer);
    // A band should stay in the first cache, and an item be worth handing out.
    const Index longer = std::max(x_.shape.back(), last.outputs);
    const Index length = round_up(ceil_div(last.outputs, ceil_div(longer, 256)), 16),
                ranges = ceil_div(last.outputs, length),
                together = ceil_div(512, longer) * 2 * lanes;
    Team team(call.threads);
    std::vector<Buffer<T>> spaces(team.size());
    team.run(ceil_div(rows, together) * ranges, [&](Index item, int member) {
      Band band = columns(item % ranges * length, length);
      T* const space = spaces[member].reserve(times(4 * lanes, band.pitch()));
      const Index start = item / ranges * together, stop = std::min(start + together, rows);
      Indices at = unravel(start, outer);
      for (Index row = start; row < stop;) {
        const Index offset = row * last.outputs + band.first_output;
        band.target = Run{y_.data, y_.item, y_.item}.from(offset);
        band.taps = taps_ ? reinterpret_cast<std::intptr_t*>(taps_->data) + offset : nullptr;
        band.rows = 0, band.sources.clear();
        for (; row < stop; ++row) {
          if (band.rows && repeats_[at.back()]) {
            ++band.copies[band.rows - 1];
          } else if (band.rows < lanes) {
            char* const plane = x_.data + at[0] * x_.strides[0] + at[1] * x_.strides[1];
            list_sources(band, at, 2, plane + band.first_input * x_.strides.back(), taps_ ? 0 : 1);
            band.ends[band.rows] = band.sources.size(), band.copies[band.rows++] = 1;
          } else {
            break;
          }
          for (size_t i = at.size(); i-- > 0 && ++at[i] == outer[i];) at[i] = 0;
        }
        resample_band(band, last, space);
      }
    });
  }

  Band columns(Index first, Index length) const {
    const Table& last = tables_.back();
    const Index stop = std::min(first + length, last.outputs);
    const Index *const begin = last.inputs + last.starts[first], *const end = last.inputs +
                                                                              last.starts[stop];
    Band band{x_.item, x_.strides.back(), 0, 0, first, stop - first, 0, {}, {}, {}, {}, nullptr};
    if (begin != end) {
      const auto [least, most] = std::minmax_element(begin, end);
      band.first_input = *least, band.inputs = *most - *least + 1;
    }
    return band;
  }

  void list_sources(Band& band, const Indices& at, size_t axis, char* data, double weight) const {
    if (axis == at.size()) return band.sources.push_back({data, weight});
    const Table& table = tables_[axis - 2];
    for (Index tap = table.starts[at[axis]]; tap < table.starts[at[axis] + 1]; ++tap) {
      char* const inner = data + table.inputs[tap] * x_.strides[axis];
      const double joined = taps_ ? weight + table.weights[tap] : weight * table.weights[tap];
      if (axis + 1 < at.size()) list_sources(band, at, axis + 1, inner, joined);
      else band.sources.push_back({inner, joined});
    }
  }

  const View &x_, &y_;
  const View* const taps_;  // of the maxima; null for sums
  std::vector<Table> tables_;
  std::vector<char> repeats_;  // for each row of a plane
};

void weighted_sums(const Call& call, const Tables& tables, const Reals& x, const Result& y) {
  Resampling(tables, x, y, nullptr).run(call);
}

void maxima(const Call& call, const Tables& tables, const Reals& x, const Result& y,
            const View& taps) {
  require(taps.shape == y.shape && taps.item == sizeof(std::intptr_t) && taps.is_packed() &&
              taps.is_writable,
          "the taps must be a packed array of indices, of the result's shape");
  Resampling(tables, x, y, &taps).run(call);
}

const Binding bindings[] = {{"weighted_sums", weighted_sums}, {"maxima", maxima}};

}  // namespace
