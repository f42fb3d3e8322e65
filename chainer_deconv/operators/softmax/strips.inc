// Vectors run along a strip's pixels. `kept` has room for `pitch` numbers for each class.

// Leaves each pixel's largest score in `peaks`, and the sum of exp(score - peak) in `sums`.
template <class T>
void softmax_strip(const Strip& strip, const View& x, const View& y, T* kept, T* peaks, T* sums) {
  const Index count = strip.count, pitch = round_up(count, lanes<T>), classes = x.shape[1];
  for (Index i = 0; i < pitch; ++i) peaks[i] = -std::numeric_limits<T>::infinity(), sums[i] = 0;
  for (Index k = 0; k < classes; ++k) {
    T* const row = kept + k * pitch;
    const T* const from = loaded(strip.of(x, k), count, row);
    for (Index i = 0; i < count; i += lanes<T>) {
      const Vector<T> score = get_up_to(from + i, count - i);
      put(row + i, score), put(peaks + i, maximum(get(peaks + i), score));
    }
  }
  for (Index k = 0; k < classes; ++k)
    for (Index i = 0; i < count; i += lanes<T>) {
      const Vector<T> power = exp(get(kept + k * pitch + i) - get(peaks + i));
      put(kept + k * pitch + i, power), put(sums + i, get(sums + i) + power);
    }
  T inverses[Strip::longest];
  for (Index i = 0; i < count; i += lanes<T>) put(inverses + i, 1 / get(sums + i));
  for (Index k = 0; k < classes; ++k) {
    T *const row = kept + k * pitch, *const to = writable(strip.of(y, k), row);
    for (Index i = 0; i < count; i += lanes<T>)
      put_up_to(to + i, count - i, get(row + i) * get(inverses + i));
    stored(strip.of(y, k), count, to);
  }
}

template <class T>
void gradient_strip(const Strip& strip, const View& y, const View& gy, const View& gx) {
  const Index count = strip.count;
  T stages[2][Strip::longest], sums[Strip::longest] = {};
  for (const bool is_summed : {false, true})
    for (Index k = 0; k < y.shape[1]; ++k) {
      const T* const shares = loaded(strip.of(y, k), count, stages[0]);
      const T* const gradients = loaded(strip.of(gy, k), count, stages[1]);
      T* const to = writable(strip.of(gx, k), stages[0]);
      for (Index i = 0, left; (left = count - i) > 0; i += lanes<T>) {
        const Vector<T> share = get_up_to(shares + i, left), own = get_up_to(gradients + i, left);
        if (is_summed) put_up_to(to + i, left, share * (own - get(sums + i)));
        else put(sums + i, get(sums + i) + share * own);
      }
      if (is_summed) stored(strip.of(gx, k), count, to);
    }
}

// gx = (y - 1 at the pixel's label) * the pixel's factor
template <class T>
void cross_entropy_gradient_strip(const Strip& strip, const View& y, const View& gx,
                                  const T* labels, const T* factors) {
  const Index count = strip.count;
  T stage[Strip::longest];
  for (Index k = 0; k < y.shape[1]; ++k) {
    const T* const shares = loaded(strip.of(y, k), count, stage);
    T* const to = writable(strip.of(gx, k), stage);
    for (Index i = 0, left; (left = count - i) > 0; i += lanes<T>) {
      const Vector<T> share = get_up_to(shares + i, left);
      put_up_to(
          to + i, left,
          (get_up_to(labels + i, left) == T(k) ? share - 1 : share) * get_up_to(factors + i, left));
    }
    stored(strip.of(gx, k), count, to);
  }
}
