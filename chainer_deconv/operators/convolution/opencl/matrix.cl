// Any pass of any layer as an implicit matrix product: ROWS by COLUMNS for a block, summed DEPTH at
// a time. While one slab is multiplied in local memory, the next is on its way to registers.
//
// This is the part that all passes share. A thread has OWN_ROWS rows, ACROSS apart, so that
// neighbouring threads store neighbouring results. In local memory a thread's rows lie in fours.

enum { ACROSS = ROWS / OWN_ROWS, LEFT_PITCH = ROWS + 4, RIGHT_PITCH = COLUMNS + 4 };

typedef struct __attribute__((aligned(4 * sizeof(real)))) {
  real at[4];
} Four;

#define SLABS(left, right)                                                         \
  SHARED real left[DEPTH * LEFT_PITCH] __attribute__((aligned(4 * sizeof(real)))); \
  SHARED real right[DEPTH * RIGHT_PITCH] __attribute__((aligned(4 * sizeof(real))))

INLINE int own_row(int i) { return i * ACROSS + THREAD % ACROSS; }

INLINE int own_column(int j) { return THREAD / ACROSS * OWN_COLUMNS + j; }

INLINE int place_of_row(int row) {
  return row / (4 * ACROSS) * 4 * ACROSS + row % ACROSS * 4 + row / ACROSS % 4;
}

INLINE void multiply(SHARED const real* left, SHARED const real* right,
                     real sums[OWN_ROWS][OWN_COLUMNS]) {
  SHARED const Four* const rows = (SHARED const Four*)left + THREAD % ACROSS;
  SHARED const Four* const columns = (SHARED const Four*)(right + own_column(0));
#if UNROLLS_SLABS
#pragma unroll
#else
#pragma unroll 1
#endif
  for (int k = 0; k < DEPTH; ++k) {
    Four a[OWN_ROWS / 4], b[OWN_COLUMNS / 4];
    UNROLLED(i, OWN_ROWS / 4) a[i] = rows[k * LEFT_PITCH / 4 + i * ACROSS];
    UNROLLED(j, OWN_COLUMNS / 4) b[j] = columns[k * RIGHT_PITCH / 4 + j];
    UNROLLED(i, OWN_ROWS)
      UNROLLED(j, OWN_COLUMNS) sums[i][j] += a[i / 4].at[i % 4] * b[j / 4].at[j % 4];
  }
}
