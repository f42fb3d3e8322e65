// The tensor cores' instructions: mma.sync from compute capability 8.0, or wgmma on 9.0.
//
// Operands are 32-bit words: one TF32 number, or two float16 numbers. A warp multiplies 16 rows by
// 8 words, from registers, with 8 words by N columns, from shared memory. Those lie in two *vec4s*,
// [column][4 words] each, PITCH words apart.

typedef unsigned word;

INLINE word* shared_words() {
  extern __shared__ __align__(128) word words[];
  return words;
}

INLINE unsigned shared_address(const word* pointer) { return __cvta_generic_to_shared(pointer); }

// Hides a value's origin. Otherwise the compiler keeps all that follows from it in registers.
INLINE int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

INLINE const item* opaque(const item* value) {
  asm volatile("" : "+l"(value));
  return value;
}

// Zeros unless they exist. In C++ this becomes a branch, and dozens take minutes to compile.
#define LOAD_IF(instruction, exists) \
  "{.reg .pred p; setp.ne.b32 p, " exists ", 0; @p ld.global.nc" instruction ";}"
template <int BYTES>
INLINE void load_if(bool exists, const void* from, word* to) {
  UNROLLED(i, ceil_div(BYTES, 4)) to[i] = 0;
  if constexpr (BYTES == 2)
    asm volatile(LOAD_IF(".u16 %0, [%1]", "%2") : "+r"(to[0]) : "l"(from), "r"(int(exists)));
  if constexpr (BYTES == 4)
    asm volatile(LOAD_IF(".b32 %0, [%1]", "%2") : "+r"(to[0]) : "l"(from), "r"(int(exists)));
  if constexpr (BYTES == 8)
    asm volatile(LOAD_IF(".v2.b32 {%0,%1}, [%2]", "%3")
                 : "+r"(to[0]), "+r"(to[1])
                 : "l"(from), "r"(int(exists)));
  if constexpr (BYTES == 16)
    asm volatile(LOAD_IF(".v4.b32 {%0,%1,%2,%3}, [%4]", "%5")
                 : "+r"(to[0]), "+r"(to[1]), "+r"(to[2]), "+r"(to[3])
                 : "l"(from), "r"(int(exists)));
}

// Of 1, 2 or 4 words, or of as many zeros unless they exist.
template <int WORDS>
INLINE void start_copy(word* shared, const void* global, bool exists = true) {
  const unsigned to = shared_address(shared), bytes = exists ? 4 * WORDS : 0;
  if constexpr (WORDS == 4)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(global), "r"(bytes)
                 : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(global), "r"(bytes),
                 "n"(4 * WORDS)
                 : "memory");
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING>
INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

#if WARPGROUPS

// After the next barrier, tensor cores and the copy engine see this thread's stores.
INLINE void publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Long copies, numbered in order, of which STAGES may be on their way. The copy engine makes them,
// since threads that did would stall before their products.
class BulkCopies {
 public:
  INLINE BulkCopies() {
    if (threadIdx.x == 0) {
      UNROLLED(i, STAGES)
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier(i)) : "memory");
      publish();
    }
    __syncthreads();
  }

  template <int WORDS>
  INLINE void start(unsigned number, word* shared, const word* global) const {
    if (threadIdx.x == 0)
      asm volatile(
          "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;"
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
          :
          : "r"(shared_address(shared)), "l"(global), "n"(4 * WORDS), "r"(barrier(number))
          : "memory");
  }

  INLINE void await(unsigned number) const {
    asm volatile(
        "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra "
        "again;}"
        :
        : "r"(barrier(number)), "r"(number / STAGES % 2)
        : "memory");
  }

 private:
  static INLINE unsigned barrier(unsigned number) {
    __shared__ uint64 barriers[STAGES];
    return __cvta_generic_to_shared(barriers + number % STAGES);
  }
};

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
INLINE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Stops the compiler from moving a use of the sum across the wait for it.
INLINE void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }

// A place in shared memory. A descriptor for it takes one addition.
struct Operand {
  unsigned address;
  INLINE Operand operator+(int words) const { return {address + words / 4}; }
};

INLINE Operand operand(const word* at) { return {(shared_address(at) & 0x3ffff) >> 4}; }

// clang-format off
#if ITEM_BYTES == 2
#define WGMMA_TYPES "k16.f32.f16.f16 "
#define WGMMA_FLAGS ", keep, 1, 1, 0;}"
#else
#define WGMMA_TYPES "k8.f32.tf32.tf32 "
#define WGMMA_FLAGS ", keep, 1, 1;}"
#endif

#define NAMES_4 "%0,%1,%2,%3"
#define NAMES_8 NAMES_4 ",%4,%5,%6,%7"
#define NAMES_16 NAMES_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_32 NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_64 NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
                          ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_8(i) SUMS_4(i), SUMS_4(i + 4)
#define SUMS_16(i) SUMS_8(i), SUMS_8(i + 8)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 32)

#define WGMMA(columns, count, operands, flag)                                                  \
  if constexpr (N == columns)                                                                  \
    asm volatile("{.reg .pred keep; setp.ne.b32 keep, " flag ", 0;"                            \
                 "wgmma.mma_async.sync.aligned.m64n" #columns WGMMA_TYPES                      \
                 "{" NAMES_##count "}, " operands WGMMA_FLAGS                                  \
                 : SUMS_##count(0)                                                             \
                 : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "l"(descriptor),    \
                   "n"(int(KEEP)));

template <int N, int PITCH, bool KEEP>
INLINE void multiply(float* sums, const word (&rows)[4], Operand columns) {
  // In units of 16 bytes: the address, the step between vec4s, and that between 8 columns.
  const uint64 descriptor = columns.address + (PITCH / 4 << 16) | 8ull << 32;
  WGMMA(8, 4, "{%4,%5,%6,%7}, %8", "%9")
  WGMMA(16, 8, "{%8,%9,%10,%11}, %12", "%13")
  WGMMA(32, 16, "{%16,%17,%18,%19}, %20", "%21")
  WGMMA(64, 32, "{%32,%33,%34,%35}, %36", "%37")
  WGMMA(128, 64, "{%64,%65,%66,%67}, %68", "%69")
}
// clang-format on

#else

INLINE void publish() {}

struct BulkCopies {
  template <int WORDS>
  INLINE void start(unsigned, word* shared, const word* global) const {
    UNROLLED(round, ceil_div(WORDS, 4 * THREADS))
      if (const int i = 4 * (round * THREADS + threadIdx.x); i < WORDS)
        start_copy<4>(shared + i, global + i);
  }
  INLINE void await(unsigned) const {}
};

INLINE void begin_products() {}
INLINE void commit_products() {}
template <int PENDING>
INLINE void await_products() {}
INLINE void pin(float&) {}

typedef const word* Operand;
INLINE Operand operand(const word* at) { return at; }

#if ITEM_BYTES == 2
#define MMA_SHAPE "m16n8k16.row.col.f32.f16.f16.f32"
#else
#define MMA_SHAPE "m16n8k8.row.col.f32.tf32.tf32.f32"
#endif

template <int N, int PITCH, bool KEEP>
INLINE void multiply(float* sums, const word (&rows)[4], Operand columns) {
  UNROLLED(i, N / 8) {
    float* const own = sums + 4 * i;
    const word* const column = columns + 32 * i + threadIdx.x % 32;
    if (!KEEP)
      UNROLLED(j, 4) own[j] = 0;
    asm("mma.sync.aligned." MMA_SHAPE " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(own[0]), "+f"(own[1]), "+f"(own[2]), "+f"(own[3])
        : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(column[0]),
          "r"(column[PITCH]));
  }
}

#endif
