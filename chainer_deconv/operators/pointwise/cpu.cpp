// Apply a formula to arrays of one shape, and of any float types and strides.

#include "devices/cpu/src/binding.hpp"
#include "devices/cpu/src/team.hpp"
#include "leaky_relu.h"

namespace {

struct Run {
  char* data;
  int item;
  Index stride;

  char* at(Index element) const { return data + element * stride; }
};

template <class T>
using Loop = void (*)(const Run& a, const Run& b, const Run& result, Index count, T p);

}  // namespace

#define SIMD_SOURCE "operators/pointwise/loop.inc"
#include "devices/cpu/src/each_level.hpp"

namespace {

template <class T>
void apply(const Call& call, Index formula, const std::vector<const View*>& views, T p) {
  require(formula >= 0 && size_t(formula) < std::size(baseline::loops<T>), "no such formula");
  const Loop<T> loop = AT_LEVEL(call.level, loops<T>[formula]);
  const Traversal runs(views);
  const auto run_of = [&](size_t i, Index element) {
    if (i >= views.size()) return Run{};
    return Run{views[i]->data + runs.offset(i, element), views[i]->item, runs.stride(i)};
  };
  runs.each_run(call.threads, [&](Index first, Index count) {
    loop(run_of(1, first), run_of(2, first), run_of(0, first), count, p);
  });
}

void pointwise(const Call& call, Index formula, const std::vector<Reals>& inputs,
               const Result& result, double p) {
  require(inputs.size() == 1 || inputs.size() == 2, "a formula takes one or two arrays");
  std::vector<const View*> views{&result};
  for (const View& input : inputs) views.push_back(&input);
  const bool is_double =
      std::any_of(views.begin(), views.end(), [](const View* view) { return view->item == 8; });
  is_double ? apply<double>(call, formula, views, p) : apply<float>(call, formula, views, p);
}

const Binding binding("pointwise", pointwise);

}  // namespace
