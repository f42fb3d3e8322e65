// Batch and group normalisation, and their gradients. A unit is made of consecutive slices.

#include "devices/cuda/slices.cuh"

typedef PacketOf<1, PARAMETER_BYTES> Parameter;  // or a statistic

struct Units {
  int64 slices, elements;   // of each
  int64 channels, samples;  // Slices that cover the whole batch count as one sample.
  int64 count;
};

INLINE unsigned block_of(int64 phases, const Slices& slices, const Units& units) {
  return phases == JOIN ? BLOCK * unsigned(units.slices * slices.parts) : own_block(phases);
}

// The sums of term(i) over a unit's parts. The joined ones lie before those of the parts.
template <class Term>
INLINE Sums unit_sums(Sums* of_parts, int64 unit, int64 parts, int64 phases, Term term) {
  if (phases == (JOIN | CONCLUDE)) return of_parts[-1 - unit];
  const Sums total = sum_up(parts, term);
  if (phases == JOIN && THREAD == 0) of_parts[-1 - unit] = total;
  return total;
}

// y = (x - mean) * scale + shift, times the slope where that is negative
template <int N>
INLINE void scale_part(const Element* x, Element* y, const Slices& slices, unsigned block,
                       real mean, real scale, real shift, real slope) {
  each_batch<N>(slices, block, [&](const int64* at, int valid) {
    PacketOf<N> held[IN_FLIGHT];
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step) held[step] = load<N>(x, at[step]);
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const real value = (held[step].get(i) - mean) * scale + shift;
        held[step].set(i, value < 0 ? (slope == 0 ? 0 : value * slope) : value);
      }
      if (step < valid) store(y, at[step], held[step]);
    }
  });
}

INLINE void scale(const Element* x, Element* y, const Slices& slices, unsigned block, real mean,
                  real scale, real shift, real slope = 1) {
  if (slices.is_wide) scale_part<WIDTH>(x, y, slices, block, mean, scale, shift, slope);
  else scale_part<1>(x, y, slices, block, mean, scale, shift, slope);
}

// The sums of x - origin, and of its square. In `real`, squares are taken about each batch's own
// mean, so a large mean costs no digits.
template <int N>
INLINE Sums moments(const Element* x, const Slices& slices, unsigned block, double origin) {
  Sums total = {0, 0};
  each_batch<N>(slices, block, [&](const int64* at, int valid) {
    PacketOf<N> held[IN_FLIGHT];
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step) held[step] = load<N>(x, at[step]);
    real pivot = 0, drift = 0, squares = 0;
#pragma unroll
    for (int i = 0; i < IN_FLIGHT * N; ++i) pivot += held[i / N].get(i % N);
    pivot /= IN_FLIGHT * N;
#pragma unroll
    for (int i = 0; i < IN_FLIGHT * N; ++i) {
      const real deviation = i / N < valid ? held[i / N].get(i % N) - pivot : 0;
      drift += deviation, squares += deviation * deviation;
    }
    const double gap = pivot - origin, sum = drift + valid * N * gap;
    total.first += sum, total.second += squares + gap * (drift + sum);
  });
  return total;
}

// The running averages may be null.
ENTRY(THREADS, 1)
normalize(const Element* __restrict__ x, const Parameter* gamma, const Parameter* beta,
          Parameter* average_mean, Parameter* average_variance, Element* __restrict__ y,
          Parameter* means, Parameter* variances, Parameter* inv_stds, Sums* of_parts,
          Slices slices, Units units, double eps, double decay, double slope, int64 phases) {
  of_parts += units.count;
  const unsigned block = block_of(phases, slices, units);
  const int64 slice = slices.slice(block), unit = quotient(slice, units.slices);
  const double origin = x[unit * units.slices * slices.length * (slices.is_wide ? WIDTH : 1)].get();
  if (phases & MEASURE)
    publish_sums(of_parts, block,
                 slices.is_wide ? moments<WIDTH>(x, slices, block, origin)
                                : moments<1>(x, slices, block, origin));
  if (phases == MEASURE) return;
  const int64 parts = units.slices * slices.parts;
  const Sums total =
      unit_sums(of_parts, unit, parts, phases, [&](int64 i) { return of_parts[unit * parts + i]; });
  if (phases == JOIN) return;
  const double share = 1.0 / units.elements, offset = total.first * share, mean = origin + offset;
  const double spread = total.second * share - offset * offset, variance = spread < 0 ? 0 : spread;
  const real inv_std = 1 / sqrt(real(variance + eps));
  if (THREAD == 0 && block == unit * parts) {
    means[unit].set(0, mean), variances[unit].set(0, variance), inv_stds[unit].set(0, inv_std);
    if (average_mean) {
      const double unbiased = units.elements > 1 ? variance / (1 - share) : variance;
      average_mean[unit].set(0, decay * average_mean[unit].get() + (1 - decay) * mean);
      average_variance[unit].set(0, decay * average_variance[unit].get() + (1 - decay) * unbiased);
    }
  }
  const int64 channel = unsigned(slice) % unsigned(units.channels);
  const real factor = gamma[channel].get() * inv_std;
  // The shift makes up for rounding the mean.
  scale(x, y, slices, block, mean, factor, beta[channel].get() + real(real(mean) - mean) * factor,
        slope);
}

ENTRY(THREADS, 1)
normalize_by(const Element* __restrict__ x, const Parameter* gamma, const Parameter* beta,
             const Parameter* mean, const Parameter* variance, Element* __restrict__ y,
             Slices slices, double eps) {
  const int64 channel = slices.slice(BLOCK);
  const real factor = gamma[channel].get() / sqrt(variance[channel].get() + real(eps));
  scale(x, y, slices, BLOCK, mean[channel].get(), factor, beta[channel].get());
}

// Calls visit(at, packet of x, packet of gy).
template <int N, class Visit>
INLINE void each_pair(const Element* x, const Element* gy, const Slices& slices, unsigned block,
                      Visit visit) {
  each_batch<N>(slices, block, [&](const int64* at, int valid) {
    PacketOf<N> values[IN_FLIGHT], gradients[IN_FLIGHT];
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step)
      values[step] = load<N>(x, at[step]), gradients[step] = load<N>(gy, at[step]);
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step)
      if (step < valid) visit(at[step], values[step], gradients[step]);
  });
}

// The sums of gy, and of gy * (x - mean).
template <int N>
INLINE Sums gradient_sums(const Element* x, const Element* gy, const Slices& slices, unsigned block,
                          real mean) {
  real plain = 0, weighted = 0;
  each_pair<N>(x, gy, slices, block, [&](int64, PacketOf<N> values, PacketOf<N> gradients) {
    real own_plain = 0, own_weighted = 0;
#pragma unroll
    for (int i = 0; i < N; ++i)
      own_plain += gradients.get(i), own_weighted += gradients.get(i) * (values.get(i) - mean);
    plain += own_plain, weighted += own_weighted;
  });
  return {plain, weighted};
}

// gx = gy * factor + (x - mean) * slope + shift
template <int N>
INLINE void gradient_part(const Element* x, const Element* gy, Element* gx, const Slices& slices,
                          unsigned block, real mean, real factor, real slope, real shift) {
  each_pair<N>(x, gy, slices, block, [&](int64 at, PacketOf<N> values, PacketOf<N> gradients) {
#pragma unroll
    for (int i = 0; i < N; ++i)
      values.set(i, gradients.get(i) * factor + ((values.get(i) - mean) * slope + shift));
    store(gx, at, values);
  });
}

ENTRY(THREADS, 1)
normalization_gradients(const Element* __restrict__ x, const Element* __restrict__ gy,
                        const Parameter* gamma, const Parameter* means, const Parameter* inv_stds,
                        Element* __restrict__ gx, Parameter* ggamma, Parameter* gbeta,
                        Sums* of_parts, Slices slices, Units units, int64 is_fixed, int64 phases) {
  of_parts += units.count;
  const unsigned block = block_of(phases, slices, units);
  const int64 slice = slices.slice(block), unit = quotient(slice, units.slices);
  const real mean = means[unit].get(), inv_std = inv_stds[unit].get();
  if (phases & MEASURE)
    publish_sums(of_parts, block,
                 slices.is_wide ? gradient_sums<WIDTH>(x, gy, slices, block, mean)
                                : gradient_sums<1>(x, gy, slices, block, mean));
  if (phases == MEASURE) return;
  const int64 channel = unsigned(slice) % unsigned(units.channels);
  if (phases != JOIN && block == channel * slices.parts) {
    const Sums total = sum_up(units.samples * slices.parts, [&](int64 i) {
      const int64 other = slices.slice(i) * units.channels + channel;
      const Sums own = of_parts[other * slices.parts + slices.part(i)];
      return Sums{own.first, own.second * inv_stds[quotient(other, units.slices)].get()};
    });
    if (THREAD == 0) gbeta[channel].set(0, total.first), ggamma[channel].set(0, total.second);
  }
  const real factor = gamma[channel].get() * inv_std;
  if (is_fixed) return scale(gy, gx, slices, block, 0, factor, 0);
  const int64 parts = units.slices * slices.parts, first = channel - (slice - unit * units.slices);
  const Sums total = unit_sums(of_parts, unit, parts, phases, [&](int64 i) {
    const double weight = gamma[first + slices.slice(i)].get();
    const Sums own = of_parts[unit * parts + i];
    return Sums{own.first * weight, own.second * weight};
  });
  if (phases == JOIN) return;
  const double share = -inv_std / real(units.elements);
  const real slope = share * inv_std * inv_std * total.second, shift = share * total.first;
  if (slices.is_wide) gradient_part<WIDTH>(x, gy, gx, slices, block, mean, factor, slope, shift);
  else gradient_part<1>(x, gy, gx, slices, block, mean, factor, slope, shift);
}
