// Copy an array into another, with broadcasting. Both may have any float type and any strides.

#include "binding.hpp"
#include "team.hpp"

#include "each_level.hpp"

namespace {

void copy(const Call& call, const Reals& source, const Result& target) {
  const auto copy_run = any_is_double({&source, &target}) ? AT_LEVEL(call.level, copy_run<double>)
                                                          : AT_LEVEL(call.level, copy_run<float>);
  Traversal({&target, &source}).each_run(call.threads, [&](const auto& runs, Index count) {
    copy_run(runs[1], runs[0], count);
  });
}

const Binding binding("copy", copy);

}  // namespace
