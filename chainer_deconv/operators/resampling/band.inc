// A band has one row of the result for each lane. Its rows are first combined along the outer axes.
// Then they are transposed, so that the last axis takes whole vectors too, whatever its taps.

template <class T>
struct Sum {
  static constexpr int parts = 1;
  static constexpr T start = 0;

  static INLINE void take(Vector<T>* state, const Vector<T>* found, T weight) {
    state[0] += found[0] * weight;
  }
};

// The second part is the number of the tap.
template <class T>
struct Maximum {
  static constexpr int parts = 2;
  static constexpr T start = -std::numeric_limits<T>::infinity();

  static INLINE void take(Vector<T>* state, const Vector<T>* found, T weight) {
    const Vector<T> best = state[0], value = found[0], tap = found[1] + weight;
    const auto wins =
        tap < state[1] ? (value != value) | (value >= best) : (best == best) & ~(value <= best);
    state[0] = wins ? value : best, state[1] = wins ? tap : state[1];
  }
};

template <class T, class Reduction>
void resample_band(const Band& band, const Table& table, T* space) {
  constexpr int width = lanes<T>, parts = Reduction::parts;
  const Index inputs = band.inputs, pitch = band.pitch(), part_size = width * pitch;
  T *const rows = space, *const columns = rows + parts * part_size;
  const Vector<T> start = broadcast(Reduction::start);

  const Band::Source* source = band.sources.data();
  for (int row = 0; row < band.rows; ++row) {
    T* const own = rows + row * pitch;
    const Band::Source *const first = source, *const stop = band.sources.data() + band.ends[row];
    for (Index i = 0; first == stop && i < inputs; i += width)
      UNROLLED(part, parts) put(own + part * part_size + i, part ? Vector<T>{} : start);
    for (; source != stop; ++source) {
      const T* const from = loaded(Run{source->data, band.item, band.stride}, inputs, columns);
      const T weight = source->weight;
      const bool is_first = source == first;
      for (Index i = 0; i < inputs; i += width) {
        Vector<T> state[parts] = {start}, found[parts] = {get_up_to(from + i, inputs - i)};
        if (!is_first)
          UNROLLED(part, parts) state[part] = get(own + part * part_size + i);
        Reduction::take(state, found, weight);
        UNROLLED(part, parts) put(own + part * part_size + i, state[part]);
      }
    }
  }

  Vector<T> block[width];
  for (int part = 0; part < parts; ++part)
    for (Index i = 0; i < inputs; i += width) {
      const T* const from = rows + part * part_size + i;
      UNROLLED(row, width) block[row] = get(from + std::min(row, band.rows - 1) * pitch);
      transpose(block);
      UNROLLED(j, width) put(columns + part * part_size + (i + j) * width, block[j]);
    }

  for (Index i = 0; i < band.outputs; i += width) {
    Vector<T> results[parts][width];
    const int count = std::min<Index>(width, band.outputs - i);
    for (int j = 0; j < count; ++j) {
      Vector<T> state[parts] = {start}, found[parts];
      const Index output = band.first_output + i + j;
      for (Index tap = table.starts[output]; tap < table.starts[output + 1]; ++tap) {
        const T* const column = columns + (table.inputs[tap] - band.first_input) * width;
        UNROLLED(part, parts) found[part] = get(column + part * part_size);
        Reduction::take(state, found, T(table.weights[tap]));
      }
      UNROLLED(part, parts) results[part][j] = state[part];
    }
    for (int part = 0; part < parts; ++part) {
      UNROLLED(j, width) block[j] = results[part][j < count ? j : 0];
      transpose(block);
      UNROLLED(row, width) put(rows + part * part_size + row * pitch + i, block[row]);
    }
  }

  const Index outputs = band.outputs;
  Run to = band.target;
  for (int row = 0; row < band.rows; ++row) {
    const T* const own = rows + row * pitch;
    for (Index copy = band.copies[row]; copy > 0; --copy, to = to.from(table.outputs)) {
      stored(to, outputs, own);
      for (Index i = 0; is_plain<T>(to) && i < outputs; i += width)
        put_up_to(reinterpret_cast<T*>(to.data) + i, outputs - i, get(own + i));
    }
    if constexpr (parts > 1) {
      std::intptr_t* const taps = band.taps + row * table.outputs;
      for (Index i = 0; i < outputs; ++i) taps[i] = own[part_size + i];
    }
  }
}

template <class T>
constexpr void (*bands[])(const Band&, const Table&, T*) = {resample_band<T, Sum<T>>,
                                                            resample_band<T, Maximum<T>>};
