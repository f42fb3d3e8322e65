// Sum an array of any strides over every axis but the second, into float64.

#include "devices/cpu/src/binding.hpp"
#include "devices/cpu/src/team.hpp"

#define SIMD_SOURCE "operators/channel_sum/sum.inc"
#include "devices/cpu/src/each_level.hpp"

namespace {

void sum_channels(const Call& call, const Reals& array, const Result& sums) {
  require(array.shape.size() >= 2 && sums.item == 8 && sums.is_packed() &&
              sums.shape == Indices{array.shape[1]},
          "the array must be (n, channels, ...), and the sums float64");
  const auto sum_run = array.item == 8 ? AT_LEVEL(call.level, sum_run<double>)
                                       : AT_LEVEL(call.level, sum_run<float>);
  View plane = array;
  plane.shape[1] = 1;
  const Traversal runs({&plane});
  // Parts of a fixed size let threads share a channel, with the same result.
  const Index channels = array.shape[1], size = plane.size(), part = 1 << 16,
              parts = ceil_div(size, part);
  std::vector<double> totals(channels * parts);
  Team(call.threads).run(channels * parts, [&](Index item, int) {
    double total = 0;
    const Index start = item % parts * part;
    runs.each_run(start, std::min(start + part, size), [&](const Traversal::Runs& of, Index count) {
      total +=
          sum_run({of[0].data + item / parts * array.strides[1], of[0].item, of[0].stride}, count);
    });
    totals[item] = total;
  });
  double* const result = reinterpret_cast<double*>(sums.data);
  std::fill_n(result, channels, 0);
  for (Index item = 0; item < channels * parts; ++item) result[item / parts] += totals[item];
}

const Binding binding("sum_channels", sum_channels);

}  // namespace
