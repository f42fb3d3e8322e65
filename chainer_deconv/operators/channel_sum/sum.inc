// Short sums in vectors of T, and their total in double.
template <class T>
double sum_run(const Run& run, Index count) {
  double total = 0;
  T stage[staged];
  for (Index first = 0; first < count; first += staged) {
    const Index length = std::min(staged, count - first);
    const T* const values = loaded(run.from(first), length, stage);
    Vector<T> sums[2] = {};
    Index i = 0;
    for (; i + 2 * lanes<T> <= length; i += 2 * lanes<T>)
      UNROLLED(j, 2) sums[j] += get(values + i + j * lanes<T>);
    for (; i < length; i += lanes<T>)
      sums[0] += get_first(values + i, std::min<Index>(length - i, lanes<T>));
    total += sum_of_lanes<T>(sums[0] + sums[1]);
  }
  return total;
}
