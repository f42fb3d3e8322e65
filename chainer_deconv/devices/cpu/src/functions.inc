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

// Within two units in the last place, subnormal results included.
template <class V, class T = std::decay_t<decltype(V{}[0])>>
INLINE V exp(V x) {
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
  V sum = broadcast<T>(1);
  UNROLLED(i, terms) sum = 1 + sum * (r * T(1.0 / (terms - i)));
  // 2^n in two factors, since it may not be a number itself.
  const Bits power = x == x ? Bits(shifted) - Bits(shifter) : Bits{}, half = power >> 1;
  return sum * V((half + bias) << digits) * V((power - half + bias) << digits);
}
