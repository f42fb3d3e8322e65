// Apply a formula to arrays of any float types and strides, which are broadcast to the result.

#include "devices/cpu/src/binding.hpp"
#include "devices/cpu/src/team.hpp"
#include "leaky_relu.h"

#define SIMD_SOURCE "operators/pointwise/loop.inc"
#include "devices/cpu/src/each_level.hpp"

namespace {

template <class T>
void apply(const Call& call, Index formula, const std::vector<const View*>& views, T p) {
  require(formula >= 0 && size_t(formula) < std::size(baseline::loops<T>), "no such formula");
  const auto apply_to_run = AT_LEVEL(call.level, apply_to_run<T>);
  Traversal(views).each_run(
      call.threads, [&](const auto& runs, Index count) { apply_to_run(formula, runs, count, p); });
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
