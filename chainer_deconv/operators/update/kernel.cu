// Update up to TENSORS parameters and their STATES in place, by rule number CHOSEN.

#include "devices/cuda/packets.cuh"

constexpr bool IS_GPU = true;

struct Tensor {
  Element* parameter;
  const PacketOf<1, GRADIENT_BYTES>* gradient;
  Element* states[3];
  PacketOf<1, 2>* copy;  // may be null
};

// Tensors that are not in use have a first block beyond the grid.
struct Tensors {
  Tensor at[TENSORS];
  int64 sizes[TENSORS], first_blocks[TENSORS];
  double rates[TENSORS];
};

struct Step {
  real gradient_factor, hyperparameters[8];
};

INLINE real clip(real x, real least, real most) { return x < least ? least : x > most ? most : x; }
INLINE real kept(real value) { return widen(narrow(value)); }

INLINE void follow_rule(real& p, real g, real* s, const real* h) {
  int number = 0;
#define RULE(name, statements) \
  if (number++ == CHOSEN) {    \
    statements;                \
  }
#include "rules.h"
}

template <int N>
INLINE void update_packet(const Tensor& tensor, int64 at, const Step& step) {
  PacketOf<N> parameter = load<N>(tensor.parameter, at), states[3];
  const auto gradient = load<N>(tensor.gradient, at);
  PacketOf<N, 2> copy;
#pragma unroll
  for (int j = 0; j < STATES; ++j) states[j] = load<N>(tensor.states[j], at);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    real p = parameter.get(i), s[3] = {};
#pragma unroll
    for (int j = 0; j < STATES; ++j) s[j] = states[j].get(i);
    follow_rule(p, gradient.get(i) * step.gradient_factor, s, step.hyperparameters);
    parameter.set(i, p), copy.set(i, p);
#pragma unroll
    for (int j = 0; j < STATES; ++j) states[j].set(i, s[j]);
  }
  store(tensor.parameter, at, parameter);
#pragma unroll
  for (int j = 0; j < STATES; ++j) store(tensor.states[j], at, states[j]);
  if (tensor.copy) store(tensor.copy, at, copy);
}

ENTRY(THREADS, 1) update(const Tensors tensors, Step step) {
  int number = 0;
#pragma unroll
  for (int gap = 32; gap > 0; gap /= 2)
    if (number + gap < TENSORS && tensors.first_blocks[number + gap] <= BLOCK) number += gap;
  const Tensor tensor = tensors.at[number];
  step.hyperparameters[0] = tensors.rates[number];
  uint64 addresses = uint64(tensor.parameter) | uint64(tensor.gradient) | uint64(tensor.copy);
#pragma unroll
  for (int j = 0; j < STATES; ++j) addresses |= uint64(tensor.states[j]);
  constexpr int64 share = THREADS * IN_FLIGHT * WIDTH;
  const int64 first = (BLOCK - tensors.first_blocks[number]) * share;
  const int64 stop = min(first + share, tensors.sizes[number]);
  const int64 whole = addresses % 16 ? first : stop / WIDTH * WIDTH;
  for (int64 at = first + THREAD * WIDTH; at < whole; at += THREADS * WIDTH)
    update_packet<WIDTH>(tensor, at, step);
  for (int64 at = whole + THREAD; at < stop; at += THREADS) update_packet<1>(tensor, at, step);
}
