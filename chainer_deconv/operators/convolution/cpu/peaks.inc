// Magnitudes for guard.hpp.

template <class T>
using Bits = decltype(Vector<T>{} < Vector<T>{});

// As integers, which are in the order of the magnitudes, with NaN above infinity.
template <class T>
INLINE Bits<T> magnitude(Vector<T> value) {
  return Bits<T>(value) & ~Bits<T>(broadcast(T(-0.0)));
}

// The first array becomes the largest of all, with infinity for NaN. Returns its extremes.
template <class T>
Extremes<T> join_peaks(T* peaks, Index count, Index arrays, Index pitch) {
  const Bits<T> infinite = Bits<T>(broadcast(std::numeric_limits<T>::infinity()));
  Vector<T> negated_least = -Vector<T>(infinite), most{};
  for (Index next = 0; next < count; next += lanes<T>) {
    const Index i = std::max<Index>(std::min(next, count - lanes<T>), 0);
    Bits<T> joined{};
    for (Index array = 0; array < arrays; ++array)
      joined = maximum(joined, Bits<T>(get(peaks + array * pitch + i)));
    const Vector<T> peak = Vector<T>(joined < infinite ? joined : infinite);
    put(peaks + i, peak);
    most = maximum(most, peak), negated_least = maximum(negated_least, -peak);
  }
  return {-maximum_of_lanes<T>(negated_least), maximum_of_lanes<T>(most)};
}

// Adds each element's magnitude, square and value to three arrays, which are `pitch` apart.
template <class T>
void moments(const char* elements, int item, Index count, T* sums, Index pitch) {
  T stage[staged];
  for (Index first = 0; first < count; first += staged) {
    const Index length = std::min(staged, count - first);
    const T* const values =
        loaded(Run{const_cast<char*>(elements), item, item}.from(first), length, stage);
    for (Index i = 0; i < length; i += lanes<T>) {
      const Vector<T> value =
          i + lanes<T> <= length ? get(values + i) : get_first(values + i, length - i);
      T* const to = sums + first + i;
      put(to, get(to) + Vector<T>(magnitude<T>(value)));
      put(to + pitch, get(to + pitch) + value * value);
      put(to + 2 * pitch, get(to + 2 * pitch) + value);
    }
  }
}
