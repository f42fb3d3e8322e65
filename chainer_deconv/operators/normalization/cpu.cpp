// Batch and group normalisation, and their gradients. See __init__.py for the terms.

#include <cmath>

#include "devices/cpu/src/binding.hpp"
#include "devices/cpu/src/buffer.hpp"
#include "units.hpp"

namespace {

struct Moments {
  double count, mean, squares;  // of the deviations from that mean

  void add(const Moments& other) {
    if (count == 0) return void(*this = other);
    const double gap = other.mean - mean, share = other.count / (count + other.count);
    squares += other.squares + gap * gap * count * share;
    mean += gap * share, count += other.count;
  }
};

struct Sums {
  double plain, weighted;  // of gy, and of gy * (x - mean)
};

}  // namespace

#define SIMD_SOURCE "operators/normalization/runs.inc"
#include "devices/cpu/src/each_level.hpp"

namespace {

using Part = Units::Part;
using Numbers = std::vector<double>;

Numbers numbers(const Reals& view, Index count) {
  require(view.shape == Indices{count}, "a parameter or a statistic has the wrong shape");
  Numbers values(count);
  baseline::load(view.data, view.item, view.strides[0], count, values.data());
  return values;
}

void write(const Numbers& values, const Result& view) {
  require(view.shape == Indices{Index(values.size())}, "a result has the wrong shape");
  baseline::store(values.data(), values.size(), view.data, view.item, view.strides[0]);
}

template <class T>
struct Affine {
  const decltype(&baseline::normalize_run<T>) normalize_run;
  const Reals &x, &y;
  const Numbers gamma, beta;
  double slope = 1;

  Affine(const Call& call, const Reals& x, const Reals& y, const Reals& gamma, const Reals& beta)
      : normalize_run(AT_LEVEL(call.level, normalize_run<T>)),
        x(x),
        y(y),
        gamma(numbers(gamma, x.shape[1])),
        beta(numbers(beta, x.shape[1])) {}

  // The shift makes up for rounding the mean to T.
  void apply(const Part& part, double mean, double inv_std) const {
    const double scale = gamma[part.channel] * inv_std;
    const double rounding = std::isfinite(mean) && T(mean) != mean ? (T(mean) - mean) * scale : 0;
    normalize_run(part.of(x), part.of(y), part.count, mean, scale, beta[part.channel] + rounding,
                  slope);
  }
};

template <class T>
void normalize_in(const Call& call, Index groups, const Reals& x, const Reals& gamma,
                  const Reals& beta, const Result& y, const Result* (&statistics)[3], double eps,
                  double slope) {
  const Units units({&x, &y}, groups);
  Affine<T> affine(call, x, y, gamma, beta);
  affine.slope = slope;
  const auto moments_of_run = AT_LEVEL(call.level, moments_of_run<T>);
  Buffer<Moments> buffer;
  Moments* const moments = buffer.reserve(units.count * units.parts);
  Numbers mean(units.count), variance(units.count), inv_std(units.count);
  units.run(
      call.threads,
      [&](const Part& part) { moments[part.number] = moments_of_run(part.of(x), part.count); },
      [&](Index unit) {
        Moments total{};
        for (Index i = 0; i < units.parts; ++i) total.add(moments[unit * units.parts + i]);
        mean[unit] = total.mean, variance[unit] = std::max(total.squares / total.count, 0.0);
        inv_std[unit] = 1 / std::sqrt(variance[unit] + eps);
      },
      [&](const Part& part) { affine.apply(part, mean[part.unit], inv_std[part.unit]); });
  write(mean, *statistics[0]), write(variance, *statistics[1]), write(inv_std, *statistics[2]);
}

void normalize(const Call& call, Index groups, const Reals& x, const Reals& gamma,
               const Reals& beta, const Result& y, const Result& mean, const Result& variance,
               const Result& inv_std, double eps, double slope) {
  const Result* statistics[] = {&mean, &variance, &inv_std};
  (any_is_double({&x, &gamma}) ? normalize_in<double> : normalize_in<float>)(call, groups, x, gamma,
                                                                             beta, y, statistics,
                                                                             eps, slope);
}

void normalize_by(const Call& call, const Reals& x, const Reals& gamma, const Reals& beta,
                  const Reals& means, const Reals& inv_stds, const Result& y) {
  const Units units({&x, &y}, 0);
  const Numbers mean = numbers(means, units.count), inv_std = numbers(inv_stds, units.count);
  const auto run = [&](const auto& affine) {
    units.run(
        call.threads, [](const Part&) {}, [](Index) {},
        [&](const Part& part) { affine.apply(part, mean[part.unit], inv_std[part.unit]); });
  };
  any_is_double({&x, &gamma}) ? run(Affine<double>(call, x, y, gamma, beta))
                              : run(Affine<float>(call, x, y, gamma, beta));
}

template <class T>
void gradients_in(const Call& call, Index groups, Index is_fixed, const Reals& x, const Reals& gy,
                  const Reals& gammas, const Reals& means, const Reals& inv_stds, const Result& gx,
                  const Result& ggammas, const Result& gbetas) {
  const Units units({&x, &gy, &gx}, groups);
  const Numbers gamma = numbers(gammas, x.shape[1]), mean = numbers(means, units.count),
                inv_std = numbers(inv_stds, units.count);
  const auto sums_of_run = AT_LEVEL(call.level, sums_of_run<T>);
  const auto normalize_run = AT_LEVEL(call.level, normalize_run<T>);
  const auto gradient_run = AT_LEVEL(call.level, gradient_run<T>);
  Buffer<Sums> buffer;
  Sums* const sums = buffer.reserve(units.count * units.parts);
  Numbers slope(units.count), shift(units.count), ggamma(gamma.size()), gbeta(gamma.size());
  units.run(
      call.threads,
      [&](const Part& part) {
        sums[part.number] = sums_of_run(part.of(x), part.of(gy), part.count, mean[part.unit]);
      },
      [&](Index unit) {
        Sums total{};
        const auto add = [&](const Part& part) {
          total.plain += gamma[part.channel] * sums[part.number].plain;
          total.weighted += gamma[part.channel] * sums[part.number].weighted;
        };
        units.each_part(unit, add, 0, units.parts);
        const double factor = -inv_std[unit] / units.elements;
        slope[unit] = factor * inv_std[unit] * inv_std[unit] * total.weighted;
        shift[unit] = factor * total.plain;
      },
      [&](const Part& part) {
        const T scale = gamma[part.channel] * inv_std[part.unit];
        if (is_fixed) return normalize_run(part.of(gy), part.of(gx), part.count, 0, scale, 0, 1);
        gradient_run(part.of(x), part.of(gy), part.of(gx), part.count, mean[part.unit], scale,
                     slope[part.unit], shift[part.unit]);
      });
  const auto add = [&](const Part& part) {
    ggamma[part.channel] += sums[part.number].weighted * inv_std[part.unit];
    gbeta[part.channel] += sums[part.number].plain;
  };
  for (Index unit = 0; unit < units.count; ++unit) units.each_part(unit, add, 0, units.parts);
  write(ggamma, ggammas), write(gbeta, gbetas);
}

void gradients(const Call& call, Index groups, Index is_fixed, const Reals& x, const Reals& gy,
               const Reals& gamma, const Reals& mean, const Reals& inv_std, const Result& gx,
               const Result& ggamma, const Result& gbeta) {
  (any_is_double({&x, &gamma}) ? gradients_in<double>
                               : gradients_in<float>)(call, groups, is_fixed, x, gy, gamma, mean,
                                                      inv_std, gx, ggamma, gbeta);
}

const Binding bindings[] = {{"normalize", normalize},
                            {"normalize_by", normalize_by},
                            {"normalization_gradients", gradients}};

}  // namespace
