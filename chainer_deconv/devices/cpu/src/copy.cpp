// Copy an array into one of another float type. Both may have any strides.

#include "binding.hpp"
#include "team.hpp"

#include "each_level.hpp"

namespace {

void copy(const Call& call, const Reals& source, const Result& target) {
  require(source.item + target.item == 6, "one array must be float16, and the other float32");
  const auto load = AT_LEVEL(call.level, load<float>);
  const auto store = AT_LEVEL(call.level, store<float>);
  const Traversal runs({&source, &target});
  runs.each_run(call.threads, [&](Index first, Index length) {
    float stage[1024];
    for (Index i = first, count; i < first + length; i += count) {
      count = std::min<Index>(std::size(stage), first + length - i);
      load(source.data + runs.offset(0, i), source.item, runs.stride(0), count, stage);
      store(stage, count, target.data + runs.offset(1, i), target.item, runs.stride(1));
    }
  });
}

const Binding binding("copy", copy);

}  // namespace
