// The arithmetic on one run. Short sums are made in vectors of T, and their totals in double.

// Squares are taken about each stretch's own mean, so a large mean costs no digits.
template <class T>
Moments moments_of_run(const Run& x, Index count) {
  constexpr Index stretch = 4 * staged;
  T stage[stretch];
  Moments total{};
  for (Index first = 0; first < count; first += stretch) {
    const Index length = std::min(stretch, count - first), whole = length & -(2 * lanes<T>);
    const T* const values = loaded(x.from(first), length, stage);
    Vector<T> sums[2] = {}, drifts[2] = {}, squares[2] = {};
    for (Index i = 0; i < whole; i += 2 * lanes<T>)
      UNROLLED(j, 2) sums[j] += get_up_to(values + i + j * lanes<T>, lanes<T>);
    for (Index i = whole; i < length; i += lanes<T>) sums[0] += get_up_to(values + i, length - i);
    const T pivot = sum_of_lanes<T>(sums[0] + sums[1]) / length;
    for (Index i = 0; i < whole; i += 2 * lanes<T>)
      UNROLLED(j, 2) {
        const Vector<T> deviation = get(values + i + j * lanes<T>) - pivot;
        drifts[j] += deviation, squares[j] += deviation * deviation;
      }
    for (Index i = whole; i < length; i += lanes<T>) {
      const Vector<T> deviation = keep_first(get_up_to(values + i, length - i) - pivot, length - i);
      drifts[0] += deviation, squares[0] += deviation * deviation;
    }
    const double drift = sum_of_lanes<T>(drifts[0] + drifts[1]), shift = drift / length;
    total.add(
        {double(length), pivot + shift, sum_of_lanes<T>(squares[0] + squares[1]) - drift * shift});
  }
  return total;
}

// y = (x - mean) * scale + shift
template <class T>
void normalize_run(const Run& x, const Run& y, Index count, T mean, T scale, T shift, T slope) {
  T stage[staged];
  for (Index first = 0; first < count; first += staged) {
    const Index length = std::min(staged, count - first);
    const T* const from = loaded(x.from(first), length, stage);
    T* const to = writable(y.from(first), stage);
    for (Index i = 0, left; (left = length - i) > 0; i += lanes<T>) {
      const Vector<T> value = (get_up_to(from + i, left) - mean) * scale + shift, zero{};
      put_up_to(to + i, left,
                slope == 1  ? value
                : value < 0 ? (slope == 0 ? zero : value * slope)
                            : value);
    }
    stored(y.from(first), length, to);
  }
}

template <class T>
Sums sums_of_run(const Run& x, const Run& gy, Index count, T mean) {
  constexpr Index stretch = 2 * staged;
  T stages[2][stretch];
  Sums total{};
  for (Index first = 0; first < count; first += stretch) {
    const Index length = std::min(stretch, count - first);
    const T* const values = loaded(x.from(first), length, stages[0]);
    const T* const gradients = loaded(gy.from(first), length, stages[1]);
    Vector<T> plain{}, weighted{};
    for (Index i = 0, left; (left = length - i) > 0; i += lanes<T>) {
      const Vector<T> gradient = get_up_to(gradients + i, left);
      plain += gradient, weighted += gradient * (get_up_to(values + i, left) - mean);
    }
    total.plain += sum_of_lanes<T>(plain), total.weighted += sum_of_lanes<T>(weighted);
  }
  return total;
}

// gx = gy * scale + (x - mean) * slope + shift
template <class T>
void gradient_run(const Run& x, const Run& gy, const Run& gx, Index count, T mean, T scale, T slope,
                  T shift) {
  T stages[2][staged];
  for (Index first = 0; first < count; first += staged) {
    const Index length = std::min(staged, count - first);
    const T* const values = loaded(x.from(first), length, stages[0]);
    const T* const gradients = loaded(gy.from(first), length, stages[1]);
    T* const to = writable(gx.from(first), stages[0]);
    for (Index i = 0, left; (left = length - i) > 0; i += lanes<T>)
      put_up_to(to + i, left,
                get_up_to(gradients + i, left) * scale +
                    ((get_up_to(values + i, left) - mean) * slope + shift));
    stored(gx.from(first), length, to);
  }
}
