// Apply a formula to arrays of any float types and strides, which are broadcast to the result.

#include "cpu.hpp"

#include "devices/cpu/src/binding.hpp"
#include "devices/cpu/src/team.hpp"

#define SIMD_SOURCE "operators/pointwise/loop.inc"
#include "devices/cpu/src/each_level.hpp"

template <class T>
Formula<T> formula_at(Level level, Index number) {
  require(number >= 0 && size_t(number) < std::size(baseline::on_runs<T>), "no such formula");
  return AT_LEVEL(level, on_runs<T>)[number];
}

template Formula<float> formula_at(Level, Index);
template Formula<double> formula_at(Level, Index);

namespace {

template <class T>
void apply(const Call& call, Index formula, const std::vector<const View*>& views, T p) {
  const Formula<T> on_run = formula_at<T>(call.level, formula);
  Traversal(views).each_run(call.threads,
                            [&](const auto& runs, Index count) { on_run(runs, count, p); });
}

void pointwise(const Call& call, Index formula, const Reals& a, const std::optional<Reals>& b,
               const std::optional<Reals>& c, const Result& result, double p) {
  std::vector<const View*> views{&result, &a};
  if (b) views.push_back(&*b);
  if (c) views.push_back(&*c);
  any_is_double(views) ? apply<double>(call, formula, views, p)
                       : apply<float>(call, formula, views, p);
}

const Binding binding("pointwise", pointwise);

}  // namespace
