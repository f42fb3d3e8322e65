// The three passes on vectors of channels, for depthwise.hpp.

template <class T, int count>
INLINE void slide_windows(const Windows<T>& p, Index first) {
  T* const coarse = p.coarse + first * lanes<T>;
  T* fine[count];
  Vector<T> values[count];
  UNROLLED(i, count) {
    fine[i] = p.fine + p.origins[first + i];
    values[i] = p.pass == Pass::convolution ? Vector<T>{} : get(coarse + i * lanes<T>);
  }
  for (Index tap = 0; tap < p.taps; ++tap) {
    const Index at = p.offsets[tap];
    const Vector<T> W = get(p.W + tap * lanes<T>);
    if (p.pass == Pass::convolution) {
      UNROLLED(i, count) values[i] += W * get(fine[i] + at);
    } else if (p.pass == Pass::deconvolution) {
      UNROLLED(i, count) put(fine[i] + at, get(fine[i] + at) + W * values[i]);
    } else {
      Vector<T> sums[2] = {};
      UNROLLED(i, count) sums[i % 2] += values[i] * get(fine[i] + at);
      put(p.W + tap * lanes<T>, W + (sums[0] + sums[1]));
    }
  }
  if (p.pass == Pass::convolution)
    UNROLLED(i, count) put(coarse + i * lanes<T>, values[i]);
}

template <class T>
void depthwise(const Windows<T>& given) {
  const Windows<T> p = given;
  Index first = 0;
  for (; first + 8 <= p.count; first += 8) slide_windows<T, 8>(p, first);
  for (; first < p.count; ++first) slide_windows<T, 1>(p, first);
}
