// Move the runs of an unfolded matrix. Its rows have room for a vector to overrun.

// Every other element, of 2 * count - 1.
template <class T>
INLINE Vector<T> get_alternate(const T* from, Index count) {
  const Index length = 2 * count - 1;
  if (length <= lanes<T>) return shuffle<Unzip<0>>(get_first(from, length), Vector<T>{});
  return shuffle<Unzip<0>>(get(from), get_first(from + lanes<T>, length - lanes<T>));
}

template <class T>
void fill(T* to, Index count, T value) {
  for (Index i = 0; i < count; i += lanes<T>) put(to + i, broadcast(value));
}

// `step` is in elements, or 0 for runs that have no vector form.
template <class T, int step>
INLINE void get_rows_with(const Rows<T> p) {
  constexpr Index n = lanes<T>;
  const Index first_byte = p.run_count ? p.runs[0].bytes : 0;
  const Index span = p.run_count ? std::min<Index>(p.columns * p.stride, 1024) : 0;
  for (Index row = 0; row < p.rows; ++row) {
    const char* const elements = p.elements + row * p.row_stride;
    T* const matrix = p.matrix + row * p.pitch;
    if (step && row + 2 < p.rows) prefetch(elements + 2 * p.row_stride + first_byte, span);
    // A run's last vector writes zeros past its end, before the next run is written.
    for (Index i = p.has_gaps ? 0 : (p.columns - 1) / n * n; i < p.columns; i += n)
      put(matrix + i, Vector<T>{});
    for (const RowRun* run = p.runs; run < p.runs + p.run_count; ++run) {
      const T* from = reinterpret_cast<const T*>(elements + run->bytes);
      T* to = matrix + run->column;
      Index count = run->count;
      if constexpr (step == 0) {
        if (p.item != sizeof(T)) load(elements + run->bytes, p.item, p.stride, count, to);
        else
          for (Index i = 0; i < count; ++i) to[i] = from[i * (p.stride / Index(sizeof(T)))];
      } else {
        for (; count > n; count -= n, from += step * n, to += n)
          put(to, step == 1 ? get(from) : shuffle<Unzip<0>>(get(from), get(from + n)));
        put(to, step == 1 ? get_first(from, count) : get_alternate(from, count));
      }
    }
  }
}

template <class T>
void get_rows(const Rows<T>& p) {
  if (is_plain<T>(p.item, p.stride)) get_rows_with<T, 1>(p);
  else if (p.item == sizeof(T) && p.stride == 2 * sizeof(T)) get_rows_with<T, 2>(p);
  else get_rows_with<T, 0>(p);
}

template <class T>
void put_rows(const Rows<T>& given) {
  const Rows<T> p = given;
  for (Index row = 0; row < p.rows; ++row)
    for (const RowRun* run = p.runs; run < p.runs + p.run_count; ++run) {
      const T* from = p.matrix + row * p.pitch + run->column;
      char* const elements = p.elements + row * p.row_stride + run->bytes;
      if (!is_plain<T>(p.item, p.stride)) {
        store(from, run->count, elements, p.item, p.stride);
        continue;
      }
      T* to = reinterpret_cast<T*>(elements);
      Index count = run->count;
      for (; count > lanes<T>; count -= lanes<T>, from += lanes<T>, to += lanes<T>)
        put(to, get(from));
      put_first(to, count, get(from));
    }
}

// The array is of type T, and has room for a vector to overrun too.
template <class T>
void add_rows(const Rows<T>& given) {
  constexpr Index n = lanes<T>;
  const Rows<T> p = given;
  const Index step = p.stride / Index(sizeof(T));
  // Neighbouring runs overlap, and a load would wait for the last run's store.
  for (const RowRun* run = p.runs; run < p.runs + p.run_count; ++run)
    for (Index row = 0, count = run->count; row < p.rows; ++row) {
      const T* const from = p.matrix + row * p.pitch + run->column;
      T* const to = reinterpret_cast<T*>(p.elements + row * p.row_stride + run->bytes);
      if (step > 2 || count < 3) {
        for (Index i = 0; i < count; ++i) to[i * step] += from[i];
        continue;
      }
      for (Index i = 0; i < count; i += n) {
        const Vector<T> terms = count - i >= n ? get(from + i) : get_first(from + i, count - i);
        T* const sums = to + i * step;
        put(sums, get(sums) + (step == 1 ? terms : shuffle<Zip<0>>(terms, Vector<T>{})));
        if (step == 2 && count - i > n / 2)
          put(sums + n, get(sums + n) + shuffle<Zip<1>>(terms, Vector<T>{}));
      }
    }
}
