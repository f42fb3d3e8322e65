// A block's tile of a matrix product, ROWS by COLUMNS, summed a chunk of STEPS * 8 words at a time.
//
// The left operand is never formed: a row is an offset into a window of pixels in shared memory,
// and a word is another. A *vec4* is four words of the sum. For EXACT float32, each operand is the
// sum of a high and a low TF32 part. With two SIDES, the second half of the columns reads the
// window one word further on.

constexpr int PAIR = 4 / ITEM_BYTES;  // numbers in a word
constexpr int PARTS = EXACT ? 2 : 1;
constexpr int ROWS = THREADS / 2 * ROW_TILES, SIDE = COLUMNS / SIDES;
constexpr int PART_WORDS = 2 * STEPS * VEC4_PITCH, COLUMN_WORDS = PARTS * PART_WORDS;

TABLE(vec4_offset, VEC4_OFFSETS)

// The product of a table's entries from one axis on.
template <int (*entry)(int)>
INLINE constexpr int product_from(int first) {
  int product = 1;
  UNROLLED(axis, AXES) product *= axis >= first ? entry(axis) : 1;
  return product;
}

INLINE word low_part(float value, word high) {
  return __float_as_uint(value - __uint_as_float(high));
}

// Tensor cores cut a float32 off, so adding half of TF32's last digit rounds it.
INLINE word rounded(word value) {
  const float half_digit = __uint_as_float(value & 0xff800000) * 0x1p-11f;
  return __float_as_uint(__uint_as_float(value) + half_digit) & (EXACT ? 0xffffe000 : ~0u);
}

// This adds as much on average, and is cheaper still. It changes no number that TF32 can hold.
INLINE word nudged(word value) { return __float_as_uint(__uint_as_float(value) * 1.000352f); }

class Tile {
 public:
  // A thread reads, and has the sums of, rows 0 and 1 of each of its row tiles.
  static INLINE int row(int tile, int half) {
    return (threadIdx.x / 32 * ROW_TILES + tile) * 16 + threadIdx.x % 32 / 4 + 8 * half;
  }

  // Of a thread's i-th sum in a row tile.
  static INLINE int column(int i) { return i / 4 * 8 + int(threadIdx.x % 4) * 2 + i % 2; }

  // Offset(row) is where a row starts; `word_step` leads to the next word of a vec4.
  template <class Offset>
  INLINE Tile(Offset offset, int word_step) {
    UNROLLED(tile, ROW_TILES) {
      UNROLLED(half, 2) starts_[tile][half] = offset(row(tile, half)) + threadIdx.x % 4 * word_step;
      UNROLLED(i, COLUMNS / 2) sums_[tile][i] = 0;
    }
  }

  // It calls midway() after half of the steps. The products may still be running when it returns.
  template <class Midway>
  INLINE void start_chunk(const word* window, const word* first_column, Midway midway) {
    const Operand columns = operand(first_column);
    int starts[ROW_TILES][2];
    UNROLLED(i, 2 * ROW_TILES)
      starts[i / 2][i % 2] = opaque(starts_[i / 2][i % 2] + int(window - shared_words()));
    word values[BATCH][PIECES][4];
    const auto read = [&](int batch) {
      UNROLLED(i, BATCH)
        if (const int step = batch * BATCH + i; step < STEPS)
          UNROLLED(piece, PIECES)
            UNROLLED(j, 4)
              values[i][piece][j] = shared_words()[starts[piece / SIDES][j % 2] + piece % SIDES +
                                                   vec4_offset(2 * step + j / 2)];
    };
    read(0);
    UNROLLED(batch, BATCHES) {
      word rows[BATCH][PIECES][PARTS][4];
      UNROLLED(i, BATCH)
        UNROLLED(piece, PIECES)
          UNROLLED(j, 4) {
            const word value = values[i][piece][j];
            // Half of TF32's last digit, added, rounds. A NaN that this spoils stays in the low
            // part.
            rows[i][piece][0][j] = EXACT       ? (value + 0x1000) & 0xffffe000
                                   : PAIR == 1 ? nudged(value)
                                               : value;
            if (EXACT)
              rows[i][piece][PARTS - 1][j] = low_part(__uint_as_float(value), rows[i][piece][0][j]);
          }
      read(batch + 1);
      begin_products();
      UNROLLED(i, BATCH)
        if (batch * BATCH + i < STEPS)
          UNROLLED(piece, PIECES) {
            const Operand high =
                columns + (2 * (batch * BATCH + i) * VEC4_PITCH + piece % SIDES * 4 * SIDE);
            float* const sums = (EXACT ? chunk_ : sums_)[piece / SIDES] + piece % SIDES * SIDE / 2;
            if constexpr (EXACT) {
              if (batch + i == 0) add<false>(sums, rows[i][piece][PARTS - 1], high);
              else add<true>(sums, rows[i][piece][PARTS - 1], high);
              add<true>(sums, rows[i][piece][0], high + PART_WORDS);
              add<true>(sums, rows[i][piece][0], high);
            } else {
              add<true>(sums, rows[i][piece][0], high);
            }
          }
      commit_products();
      await_products<1>();
      if (batch == (BATCHES - 1) / 2) midway();
    }
  }

  // Tensor cores round their sums toward zero, so EXACT sums leave them after every chunk.
  INLINE void finish_chunk() {
    await_products<0>();
    UNROLLED(tile, ROW_TILES)
      UNROLLED(i, COLUMNS / 2) {
        pin(EXACT ? chunk_[tile][i] : sums_[tile][i]);
        if (EXACT) sums_[tile][i] += chunk_[tile][i];
      }
  }

  // Calls visit(row, column, sum).
  template <class Visit>
  INLINE void each_sum(Visit visit) const {
    UNROLLED(i, COLUMNS / 2)
      UNROLLED(tile, ROW_TILES) visit(row(tile, i / 2 % 2), column(i), sums_[tile][i]);
  }

 private:
  static constexpr int PIECES = ROW_TILES * SIDES;  // of a warp's sums, each with its left operand
  static constexpr int WIDTH = SIDE % 128 ? SIDE & -SIDE : 128;               // of one instruction
  static constexpr int BATCH = COLUMNS <= 32 && PIECES * PARTS == 1 ? 2 : 1;  // steps to a wait
  static constexpr int BATCHES = ceil_div(STEPS, BATCH);

  template <bool KEEP>
  static INLINE void add(float* sums, const word (&rows)[4], Operand columns) {
    UNROLLED(i, SIDE / WIDTH)
      multiply<WIDTH, VEC4_PITCH, KEEP>(sums + i * WIDTH / 2, rows, columns + i * WIDTH * 4);
  }

  int starts_[ROW_TILES][2];
  float sums_[ROW_TILES][COLUMNS / 2], chunk_[ROW_TILES][COLUMNS / 2];
};

// Sums chunks `first` to `stop`, each in a stage of shared memory: its columns, then its window.
// fetch(chunk, stage) starts to bring one, and put(chunk, stage) finishes the oldest.
template <int STAGE_WORDS, class Fetch, class Put>
INLINE void sum_chunks(Tile& tile, int first, int stop, Fetch fetch, Put put) {
  constexpr int AHEAD = STAGES > 1 ? STAGES - 1 : 1;
  const auto stage = [&](int chunk) {
    return shared_words() + unsigned(chunk - first) % STAGES * STAGE_WORDS;
  };
  const auto request = [&](int chunk) {
    if (chunk < stop) fetch(chunk, stage(chunk));
    commit_copies();
  };
#pragma unroll 1
  for (int i = 0; i < AHEAD; ++i) request(first + i);
  await_copies<AHEAD - 1>();
  if (first < stop) put(first, stage(first));
  // Every other warpgroup fetches later, so that some always multiply.
  const bool is_late = STAGES > 1 && __shfl_xor_sync(~0u, threadIdx.x / 128 % 2, 0);
#pragma unroll 1
  for (int chunk = first; chunk < stop; ++chunk) {
    __syncthreads();
    if (STAGES > 1 && !is_late) request(chunk + AHEAD);
    tile.start_chunk(stage(chunk) + COLUMN_WORDS, stage(chunk), [&] {
      if (is_late) request(chunk + AHEAD);
    });
    await_copies<AHEAD - 1>();
    if (STAGES > 1 && chunk + 1 < stop) put(chunk + 1, stage(chunk + 1));
    tile.finish_chunk();
  }
}
