// Register-tiled products. Each result is summed in the same order whatever tile it falls in.

constexpr int most_tile_rows = 6, most_dot_rows = 4;

// As many as leave registers for one row of the operands.
constexpr int tile_vectors(int rows) { return std::min((registers - 1) / (rows + 1), 6); }

// Cut the remaining rows into even tiles, as a last tile of one row would be slow.
INLINE Index next_rows(Index remaining, Index most) {
  return remaining >= 2 * most ? most : remaining > most ? (remaining + 1) / 2 : remaining;
}

// Or GCC keeps each row's address on the stack, and prepares them all for every tile.
template <class T>
INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// Left to itself, GCC moves the sums about, and runs out of registers.
template <class T>
INLINE void add_product(Vector<T>& sum, Vector<T> a, Vector<T> b) {
#ifdef AVX
  if constexpr (sizeof(T) == 4) asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  else asm volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum += a * b;
#endif
}

template <class T, int rows, int vectors>
INLINE void add_step(Vector<T> (&sums)[rows][vectors], const T* a, Index a_row, const T* b) {
  Vector<T> right[vectors];
  UNROLLED(n, vectors) right[n] = get(b + n * lanes<T>);
  UNROLLED(m, rows) {
    const Vector<T> left = broadcast(a[m * a_row]);
    UNROLLED(n, vectors) add_product<T>(sums[m][n], left, right[n]);
  }
}

template <class T, int rows, int vectors>
void multiply_tiles(const Product<T>& p, Index row, Index column) {
  constexpr int width = vectors * lanes<T>;
  const Index a_row = p.a_row, a_step = p.a_step, *c_rows = p.c_rows + row;
  for (; column + width <= p.columns; column += width) {
    if (vectors > 2 && p.columns - column == width + lanes<T>) break;  // Leave no lone vector.
    Vector<T> sums[rows][vectors];
    UNROLLED(m, rows)
      UNROLLED(n, vectors) sums[m][n] = Vector<T>{};
    const T *a = p.a + row * a_row, *b = p.b + column;
    const Index *k = p.b_rows, *const end = k + p.depth;
    // A burst of fetches would stall the multipliers, so they go between the steps.
    if (Fetches* const ahead = p.fetches) {
      const char* const* const lines = ahead->lines;
      Index place = ahead->place, rate = ahead->rate;
      if (place + p.depth * rate > ahead->last) rate = (ahead->last - place) / p.depth;
      // With two steps in the body, GCC spills the sums of a tile that takes every register.
#pragma GCC unroll 2
      for (; k != end; ++k, a += a_step, place += rate) {
        __builtin_prefetch(lines[place >> Fetches::fraction_bits], 0, 2);
        add_step<T, rows, vectors>(sums, a, a_row, b + *k);
      }
      ahead->place = place;
    }
#pragma GCC unroll 2
    for (; k != end; ++k, a += a_step) add_step<T, rows, vectors>(sums, a, a_row, b + *k);
    // Adding to the earlier sum last, not first, keeps rounding errors from piling up.
    T* const c = p.c + column;
    if (p.accumulate)
      UNROLLED(m, rows)
        UNROLLED(n, vectors) sums[m][n] += get(c + c_rows[m] + n * lanes<T>);
    if (p.shifts)
      UNROLLED(m, rows)
        UNROLLED(n, vectors) sums[m][n] += p.shifts[row + m];
    if (T* const result = p.result.pixels) {
      const Index step = p.result.channel_step, ahead = p.result.ahead;
      const std::int32_t* const starts = p.result.pieces.starts + column / lanes<T>;
      UNROLLED(n, vectors)
        for (Index i = starts[n], stop = starts[n + 1]; i < stop; ++i) {
          const auto [offset, mask] = p.result.pieces.all[i];
          T* to = result + row * step + offset;
          if (const T* next = to + ahead; ahead && n * vector_bytes % 64 == 0)
            UNROLLED(m, rows) __builtin_prefetch(next, 0, 2), next = opaque(next + step);
          if (needs_no_mask<T>(mask))
            UNROLLED(m, rows) put(to, sums[m][n]), to = opaque(to + step);
          else
            UNROLLED(m, rows) put_masked(to, mask, sums[m][n]), to = opaque(to + step);
        }
      continue;
    }
    UNROLLED(m, rows) {
      T* const c_row = c + c_rows[m];
      UNROLLED(n, vectors) put(c_row + n * lanes<T>, sums[m][n]);
    }
  }
  if constexpr (vectors > 1)
    if (column < p.columns) multiply_tiles<T, rows, vectors - 1>(p, row, column);
}

template <class T, int rows = most_tile_rows>
INLINE void multiply_rows(const Product<T>& p, Index row, Index count) {
  if (count == rows) multiply_tiles<T, rows, tile_vectors(rows)>(p, row, 0);
  else if constexpr (rows > 1) multiply_rows<T, rows - 1>(p, row, count);
}

template <class T>
void multiply(const Product<T>& p) {
  for (Index row = 0, count; row < p.rows; row += count)
    multiply_rows<T>(p, row, count = next_rows(p.rows - row, most_tile_rows));
}

template <class T, int rows = most_tile_rows, int vectors = tile_vectors(most_tile_rows)>
void pair_tile(const Pairs<T>& p, Index row, Index count, std::uintptr_t next, Index step) {
  if constexpr (rows > 1)
    if (count < rows) return pair_tile<T, rows - 1, vectors>(p, row, count, next, step);
  if constexpr (vectors > 1)
    if (p.columns < vectors * lanes<T>)
      return pair_tile<T, rows, vectors - 1>(p, row, count, next, step);
  Vector<T> sums[rows][vectors];
  const T *a[rows], *b = p.b;
  UNROLLED(m, rows) {
    a[m] = p.a + p.a_rows[row + m] + p.depth;
    UNROLLED(n, vectors) sums[m][n] = Vector<T>{};
  }
#pragma GCC unroll 2
  for (Index k = -p.depth; k != 0; ++k, b += vectors * lanes<T>, next += step) {
    Vector<T> right[vectors];
    UNROLLED(n, vectors) right[n] = get(b + n * lanes<T>);
    for (size_t line = 0; line < sizeof right; line += 64)
      __builtin_prefetch(reinterpret_cast<const void*>(next + line), 0, 2);
    UNROLLED(m, rows)
      UNROLLED(n, vectors) sums[m][n] += a[m][k] * right[n];
  }
  UNROLLED(m, rows) {
    T* const c = p.c + p.c_rows[row + m];
    UNROLLED(n, vectors) put(c + n * lanes<T>, get(c + n * lanes<T>) + sums[m][n]);
  }
}

// Each tile fetches its share of the next b.
template <class T>
void pairs(const Pairs<T>& p) {
  const Index step = ceil_div(p.columns * sizeof(T), ceil_div(p.rows, most_tile_rows));
  std::uintptr_t next = reinterpret_cast<std::uintptr_t>(p.b) + p.ahead * sizeof(T);
  for (Index row = 0, count; row < p.rows; row += count, next += step * p.depth)
    pair_tile<T>(p, row, count = next_rows(p.rows - row, most_tile_rows), next, step);
}

template <class T, int rows, int columns>
void dot_tiles(const Dots<T>& p, Index row, Index column) {
  const T* const a = p.a + row * p.a_row;
  for (; column + columns <= p.columns; column += columns) {
    Vector<T> sums[rows][columns];
    const T* b[columns];
    UNROLLED(n, columns) {
      b[n] = p.b + p.b_rows[column + n];
      UNROLLED(m, rows) sums[m][n] = Vector<T>{};
    }
    for (Index i = 0; i < p.length; i += lanes<T>) {
      Vector<T> right[columns];
      UNROLLED(n, columns) right[n] = get(b[n] + i);
      UNROLLED(m, rows) {
        Vector<T> left = get(a + m * p.a_row + i);
#ifdef __x86_64__
        asm("" : "+v"(left));  // or GCC loads it again for each column
#endif
        UNROLLED(n, columns) sums[m][n] += left * right[n];
      }
    }
    UNROLLED(m, rows)
      UNROLLED(n, columns) p.c[(row + m) * p.c_row + column + n] += sum_of_lanes<T>(sums[m][n]);
  }
  if constexpr (columns > 1)
    if (column < p.columns) dot_tiles<T, rows, columns - 1>(p, row, column);
}

template <class T, int rows = most_dot_rows>
INLINE void dot_rows(const Dots<T>& p, Index row, Index count) {
  if (count == rows) dot_tiles<T, rows, tile_vectors(rows)>(p, row, 0);
  else if constexpr (rows > 1) dot_rows<T, rows - 1>(p, row, count);
}

template <class T>
void dots(const Dots<T>& p) {
  for (Index row = 0, count; row < p.rows; row += count)
    dot_rows<T>(p, row, count = next_rows(p.rows - row, most_dot_rows));
}

// Does the tile's columns from `start` on, `vectors` at a time while they last.
template <class T, int inputs, int vectors>
INLINE void transform_tile(const Transform<T>& p, const T* in, T* out, Index overlap, Index start) {
  for (; start + vectors * lanes<T> <= p.length; start += vectors * lanes<T>) {
    Vector<T> held[inputs][vectors];
    UNROLLED(j, inputs)
      UNROLLED(n, vectors) held[j][n] = get(in + j * p.in_steps.row + start + n * lanes<T>);
    T* to = out + start;
    const T* factors = p.matrix;
    for (Index o = 0; o < p.outputs; ++o, to += p.out_steps.row, factors += inputs) {
      Vector<T> sums[vectors];
      UNROLLED(n, vectors) sums[n] = factors[0] * held[0][n];
      UNROLLED(j, inputs)
        if (j > 0)
          UNROLLED(n, vectors) sums[n] += factors[j] * held[j][n];
      if (o < overlap)
        UNROLLED(n, vectors) sums[n] += get(to + n * lanes<T>);
      UNROLLED(n, vectors) put(to + n * lanes<T>, sums[n]);
    }
  }
  if constexpr (vectors > 1) transform_tile<T, inputs, vectors / 2>(p, in, out, overlap, start);
}

template <class T, int inputs>
void transform_with(const Transform<T>& given) {
  if (given.inputs < inputs) return transform_with<T, std::max(inputs - 1, 1)>(given);
  const Transform<T> p = given;  // a copy that the stores cannot alias
  constexpr int vectors = 4 * (inputs + 1) < registers ? 4 : 2 * (inputs + 1) < registers ? 2 : 1;
  for (Index repeat = 0; repeat < p.repeats; ++repeat)
    for (Index tile = 0; tile < p.tiles; ++tile)
      transform_tile<T, inputs, vectors>(
          p, p.in + repeat * p.in_steps.repeat + tile * p.in_steps.tile,
          p.out + repeat * p.out_steps.repeat + tile * p.out_steps.tile,
          tile ? p.overlap : p.first_overlap, 0);
}

template <class T>
void transform(const Transform<T>& p) {
  transform_with<T, most_points>(p);
}
