// Reductions over the lanes, and elementary functions.

template <class V>
INLINE V maximum(V left, V right) {
  return left < right ? right : left;
}

template <bool of_maximum, int block, class V>
INLINE V fold_blocks(V value) {
  if constexpr (block == 0) {
    return value;
  } else {
    const V other = shuffle<Blocks<block, 1>>(value, value);
    return fold_blocks<of_maximum, block / 2>(of_maximum ? maximum(value, other) : value + other);
  }
}

template <class T>
INLINE T sum_of_lanes(Vector<T> value) {
  return fold_blocks<false, lanes<T> / 2>(value)[0];
}

template <class T>
INLINE T maximum_of_lanes(Vector<T> value) {
  return fold_blocks<true, lanes<T> / 2>(value)[0];
}

template <class V>
using Element = std::decay_t<decltype(V{}[0])>;

template <class V>
INLINE V sqrt(V x) {
  [[maybe_unused]] constexpr bool is_double = sizeof(Element<V>) == 8;
#if AVX == 512
  if constexpr (is_double) return _mm512_maskz_sqrt_pd(-1, x);
  else return _mm512_maskz_sqrt_ps(-1, x);
#elif AVX == 2
  if constexpr (is_double) return _mm256_sqrt_pd(x);
  else return _mm256_sqrt_ps(x);
#elif defined(__x86_64__)
  if constexpr (is_double) return _mm_sqrt_pd(x);
  else return _mm_sqrt_ps(x);
#elif defined(__aarch64__)
  if constexpr (is_double) return vsqrtq_f64(x);
  else return vsqrtq_f32(x);
#else
  UNROLLED(i, lanes<Element<V>>) x[i] = __builtin_sqrt(x[i]);
  return x;
#endif
}

// exp(x) is (1 + fraction) * low * high. The power of two has two factors, as it may overflow.
template <class V>
struct Exponential {
  V fraction, low, high;
};

template <class V, class T = Element<V>>
INLINE Exponential<V> split_exponential(V x) {
  using Bits = decltype(x < x);
  constexpr bool is_double = sizeof(T) == 8;
  constexpr int digits = std::numeric_limits<T>::digits - 1;
  constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
  const V limit = broadcast<T>(is_double ? 750 : 105);  // Beyond it, results are 0 or infinite.
  x = x > limit ? limit : x < -limit ? -limit : x;
  // x = n * log(2) + r. Adding `shifter` rounds n, and leaves it in the lowest bits.
  const V shifter = broadcast<T>(T(3) * (Index(1) << (digits - 1)));
  const V shifted = x * T(1.4426950408889634) + shifter, n = shifted - shifter;
  constexpr double log2_high = is_double ? 0x1.62e42feep-1 : 0x1.62e4p-1;
  constexpr double log2_low = is_double ? 0x1.a39ef35793c76p-33 : 0x1.7f7d1cf79abcap-20;
  const V r = x - n * T(log2_high) - n * T(log2_low);
  constexpr int terms = is_double ? 13 : 7;
  V sum{};
  T factor = 1;
  UNROLLED(i, terms) factor /= i + 1;
  UNROLLED(i, terms - 1) sum = sum * r + factor, factor *= terms - i;
  const Bits power = x == x ? Bits(shifted) - Bits(shifter) : Bits{}, half = power >> 1;
  return {r + r * r * sum, V((half + bias) << digits), V((power - half + bias) << digits)};
}

// Within two units in the last place, subnormal results included.
template <class V>
INLINE V exp(V x) {
  const auto [fraction, low, high] = split_exponential(x);
  return (1 + fraction) * low * high;
}

// For x up to 0.
template <class V, class T = Element<V>>
INLINE V expm1(V x) {
  const V least = broadcast<T>(-40);  // The result is -1 by then, and subnormal numbers are slow.
  const auto [fraction, low, high] = split_exponential(x < least ? least : x);
  return low * high * fraction + (low * high - 1);
}

template <class V>
INLINE V tanh(V x) {
  const V drop = expm1(x < 0 ? x + x : -x - x), size = drop / (drop + 2);
  return x > 0 ? -size : size;
}
