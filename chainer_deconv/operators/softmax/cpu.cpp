// Softmax, its cross-entropy and their gradients, a strip of pixels at a time.

#include <cmath>

#include "devices/cpu/src/binding.hpp"
#include "devices/cpu/src/buffer.hpp"

namespace {

struct Strip {
  static constexpr Index longest = 256;
  Index sample, first, count;

  // For a view with classes, or one with only samples and pixels.
  Run of(const View& view, Index k = 0) const {
    char* const row = view.data + sample * view.strides[0] + k * view.strides[1];
    return Run{row, view.item, view.strides.back()}.from(first);
  }
};

}  // namespace

#define SIMD_SOURCE "operators/softmax/strips.inc"
#include "devices/cpu/src/each_level.hpp"

namespace {

// Calls visit(strip, workspace), where the workspace is of the type that the arithmetic needs.
template <class Visit>
void each_strip(const Call& call, const std::vector<const View*>& views, Visit visit) {
  const Indices& shape = views[0]->shape;
  for (const View* view : views)
    require(view->shape == shape && shape.size() == 3, "the arrays must have the same 3 axes");
  require(shape[1] < 1 << 24, "there are too many classes");
  const Index length = shape[1] > 256 ? 64 : Strip::longest, strips = ceil_div(shape[2], length);
  Team team(call.threads);
  const auto run = [&](auto zero) {
    std::vector<Buffer<decltype(zero)>> buffers(team.size());
    team.run(shape[0] * strips, [&](Index item, int member) {
      const Index first = item % strips * length;
      visit(Strip{item / strips, first, std::min(length, shape[2] - first)},
            buffers[member].reserve(times(shape[1], length)));
    });
  };
  any_is_double(views) ? run(0.0) : run(0.0f);
}

// Chainer gives an ignored pixel the label 0 and the weight 0, so a NaN there still shows.
class Labels {
 public:
  struct Label {
    Index k;
    double weight;
  };

  Labels(const View& labels, const std::optional<Reals>& weights, Index ignored, const View& x)
      : labels_(labels), ignored_(ignored), weights_(x.shape.at(1), 1) {
    require(labels.kind == Kind::integer && labels.shape == Indices{x.shape[0], x.shape.back()},
            "the labels must be signed integers, one for each pixel");
    if (!weights) return;
    require(weights->shape == Indices{x.shape[1]}, "there must be a weight for each class");
    baseline::load(weights->data, weights->item, weights->strides[0], x.shape[1], weights_.data());
  }

  Label at(const Strip& strip, Index i) const {
    const Index k = strip.of(labels_).integer(i);
    if (k == ignored_) return {0, 0};
    require(k >= 0 && size_t(k) < weights_.size(), "a label is out of range");
    return {k, weights_[k]};
  }

 private:
  const View& labels_;
  Index ignored_;
  std::vector<double> weights_;
};

void softmax(const Call& call, const Reals& x, const Result& y) {
  each_strip(call, {&x, &y}, [&](const Strip& strip, auto* kept) {
    using T = std::decay_t<decltype(*kept)>;
    T peaks[Strip::longest], sums[Strip::longest];
    AT_LEVEL(call.level, softmax_strip<T>)(strip, x, y, kept, peaks, sums);
  });
}

void softmax_gradient(const Call& call, const Reals& y, const Reals& gy, const Result& gx) {
  each_strip(call, {&y, &gy, &gx}, [&](const Strip& strip, auto* kept) {
    AT_LEVEL(call.level, gradient_strip<std::decay_t<decltype(*kept)>>)(strip, y, gy, gx);
  });
}

void cross_entropy(const Call& call, const Reals& x, const View& given,
                   const std::optional<Reals>& weights, const Result& y, const Result& losses,
                   Index ignored) {
  const Labels labels(given, weights, ignored, x);
  require(losses.shape == given.shape, "there must be a loss for each pixel");
  each_strip(call, {&x, &y}, [&](const Strip& strip, auto* kept) {
    using T = std::decay_t<decltype(*kept)>;
    T peaks[Strip::longest], sums[Strip::longest], score = 0;
    AT_LEVEL(call.level, softmax_strip<T>)(strip, x, y, kept, peaks, sums);
    for (Index i = 0; i < strip.count; ++i) {
      const auto [k, weight] = labels.at(strip, i);
      baseline::load(strip.of(x, k).from(i).data, x.item, 0, 1, &score);
      sums[i] = (peaks[i] - score + std::log(sums[i])) * T(weight);
    }
    baseline::store(sums, strip.count, strip.of(losses).data, losses.item, losses.strides[1]);
  });
}

void cross_entropy_gradient(const Call& call, const Reals& y, const View& given,
                            const std::optional<Reals>& weights, const Reals& gradients,
                            const Result& gx, Index ignored) {
  const Labels labels(given, weights, ignored, y);
  require(gradients.shape == given.shape, "there must be a gradient for each pixel");
  each_strip(call, {&y, &gx}, [&](const Strip& strip, auto* kept) {
    using T = std::decay_t<decltype(*kept)>;
    T classes[Strip::longest], factors[Strip::longest];
    const Run run = strip.of(gradients);
    baseline::load(run.data, run.item, run.stride, strip.count, factors);
    for (Index i = 0; i < strip.count; ++i) {
      const auto [k, weight] = labels.at(strip, i);
      classes[i] = k, factors[i] *= weight;
    }
    AT_LEVEL(call.level, cross_entropy_gradient_strip<T>)(strip, y, gx, classes, factors);
  });
}

const Binding bindings[] = {{"softmax", softmax},
                            {"softmax_gradient", softmax_gradient},
                            {"cross_entropy", cross_entropy},
                            {"cross_entropy_gradient", cross_entropy_gradient}};

}  // namespace
