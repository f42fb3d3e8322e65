// Update a parameter and its states in place, in one pass.

#include "devices/cpu/src/binding.hpp"
#include "devices/cpu/src/team.hpp"

namespace {

struct Step {
  int states;
  double gradient_factor;
  std::array<double, 8> hyperparameters;
};

}  // namespace

#define SIMD_SOURCE "operators/update/loop.inc"
#include "devices/cpu/src/each_level.hpp"

namespace {

void update(const Call& call, Index rule, const Result& parameter, const Reals& gradient,
            const std::optional<Result>& first, const std::optional<Result>& second,
            const std::optional<Result>& third, const std::optional<Result>& copy,
            double gradient_factor, const std::vector<double>& hyperparameters) {
  require(rule >= 0 && size_t(rule) < std::size(baseline::loops<float>), "no such rule");
  Step step{0, gradient_factor, {}};
  require(hyperparameters.size() <= step.hyperparameters.size(), "too many hyperparameters");
  std::copy(hyperparameters.begin(), hyperparameters.end(), step.hyperparameters.begin());
  std::vector<const View*> views{&parameter, &gradient};
  for (const auto* state : {&first, &second, &third})
    if (*state) views.push_back(&**state), ++step.states;
  if (copy) views.push_back(&*copy);
  for (const View* view : views) require(view->shape == parameter.shape, "the shapes differ");
  const auto loop = any_is_double(views) ? AT_LEVEL(call.level, loops<double>[rule])
                                         : AT_LEVEL(call.level, loops<float>[rule]);
  Traversal(views).each_run(call.threads,
                            [&](const auto& runs, Index count) { loop(runs, count, step); });
}

const Binding binding("update", update);

}  // namespace
