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
    const auto wins = tap < state[1] ? (value != value) | (value >= best)
                                     : (best == best) & ~(value <= best);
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
    for (Index i = 0; i < inputs; i += width)
      UNROLLED(part, parts) put(own + part * part_size + i, part ? Vector<T>{} : start);
    for (; source != band.sources.data() + band.ends[row]; ++source) {
      const T *const from = loaded(source->run, inputs, columns), weight = source->weight;
      for (Index i = 0; i < inputs; i += width) {
        Vector<T> state[parts], found[parts] = {get_up_to(from + i, inputs - i)};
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

  const T* const first_column = columns;
  for (Index i = 0; i < band.outputs; i += width) {
    Vector<T> results[parts][width] = {};
    for (int j = 0; j < std::min<Index>(width, band.outputs - i); ++j) {
      Vector<T> state[parts] = {start}, found[parts];
      const Index output = band.first_output + i + j;
      for (Index tap = table.starts[output]; tap < table.starts[output + 1]; ++tap) {
        const T* const column = first_column + (table.inputs[tap] - band.first_input) * width;
        UNROLLED(part, parts) found[part] = get(column + part * part_size);
        Reduction::take(state, found, T(table.weights[tap]));
      }
      UNROLLED(part, parts) results[part][j] = state[part];
    }
    for (int part = 0; part < parts; ++part) {
      UNROLLED(j, width) block[j] = results[part][j];
      transpose(block);
      UNROLLED(row, width) put(rows + part * part_size + row * pitch + i, block[row]);
    }
  }

  for (int row = 0; row < band.rows; ++row) {
    const Run to = band.target.from(row * table.outputs);
    store(rows + row * pitch, band.outputs, to.data, to.item, to.stride);
    if constexpr (parts > 1)
      for (Index i = 0; i < band.outputs; ++i)
        band.taps[row * table.outputs + i] = rows[part_size + row * pitch + i];
  }
}

template <class T>
constexpr void (*bands[])(const Band&, const Table&, T*) = {resample_band<T, Sum<T>>,
                                                            resample_band<T, Maximum<T>>};
