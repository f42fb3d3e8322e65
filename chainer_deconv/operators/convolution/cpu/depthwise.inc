// The three passes on vectors of channels, for depthwise.hpp.

template <class T, Pass pass, int count>
INLINE void slide_windows(const Windows<T>& p, Index first) {
  T* const coarse = p.coarse + first * lanes<T>;
  T* fine[count];
  Vector<T> values[count];
  UNROLLED(i, count) {
    fine[i] = p.fine + p.origins[first + i];
    values[i] = pass == Pass::convolution ? Vector<T>{} : get(coarse + i * lanes<T>);
  }
  for (Index tap = 0; tap < p.taps; ++tap) {
    const Index at = p.offsets[tap];
    const Vector<T> W = get(p.W + tap * lanes<T>);
    if (pass == Pass::convolution) {
      UNROLLED(i, count) values[i] += W * get(fine[i] + at);
    } else if (pass == Pass::deconvolution) {
      UNROLLED(i, count) put(fine[i] + at, get(fine[i] + at) + W * values[i]);
    } else {
      Vector<T> sums[2] = {};
      UNROLLED(i, count) sums[i % 2] += values[i] * get(fine[i] + at);
      put(p.W + tap * lanes<T>, W + (sums[0] + sums[1]));
    }
  }
  if (pass == Pass::convolution)
    UNROLLED(i, count) put(coarse + i * lanes<T>, values[i]);
}

template <class T, Pass pass = Pass::convolution>
void depthwise(const Windows<T>& given) {
  if constexpr (pass != Pass::filter_gradient)
    if (given.pass != pass) return depthwise<T, static_cast<Pass>(int(pass) + 1)>(given);
  const Windows<T> p = given;
  Index first = 0;
  for (; first + 8 <= p.count; first += 8) slide_windows<T, pass, 8>(p, first);
  for (; first < p.count; ++first) slide_windows<T, pass, 1>(p, first);
}
