// Vectors, in the notation that GCC and Clang compile for any processor.

#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); ++i)

template <class T>
constexpr int lanes = vector_bytes / sizeof(T);

template <class T>
struct VectorOf {
  typedef T aligned __attribute__((vector_size(vector_bytes)));
  typedef T unaligned __attribute__((vector_size(vector_bytes), aligned(sizeof(T)), may_alias));
};

template <class T>
using Vector = typename VectorOf<T>::aligned;

template <class T>
INLINE Vector<T> get(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T>::unaligned*>(from);
}

template <class T>
INLINE void put(T* to, Vector<T> value) {
  *reinterpret_cast<typename VectorOf<T>::unaligned*>(to) = value;
}

// The first `count` lanes, up to all of them. The others are zero, and their memory is not touched.
template <class T>
INLINE Vector<T> get_first(const T* from, Index count) {
#if AVX == 512
  if constexpr (sizeof(T) == 4) return _mm512_maskz_loadu_ps((1u << count) - 1, from);
  else return _mm512_maskz_loadu_pd((1u << count) - 1, from);
#elif AVX == 2
  const __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count * sizeof(T) / 4),
                                          _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  return Vector<T>(_mm256_maskload_ps(reinterpret_cast<const float*>(from), mask));
#else
  Vector<T> value{};
  UNROLLED(i, lanes<T>)
    if (i < count) value[i] = from[i];
  return value;
#endif
}

template <class T>
INLINE void put_first(T* to, Index count, Vector<T> value) {
#if AVX == 512
  if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(to, (1u << count) - 1, value);
  else _mm512_mask_storeu_pd(to, (1u << count) - 1, value);
#else  // AVX2's masked store is slow on AMD's processors.
  UNROLLED(i, lanes<T>)
    if (i < count) to[i] = value[i];
#endif
}

#if AVX == 2
template <class T>
INLINE __m256i lane_signs(unsigned mask) {
  const __m256i shifts = sizeof(T) == 4 ? _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24)
                                        : _mm256_setr_epi32(31, 31, 30, 30, 29, 29, 28, 28);
  return _mm256_sllv_epi32(_mm256_set1_epi32(mask), shifts);
}
#endif

// Whether to go without the mask. AVX-512's costs nothing, unlike a branch.
template <class T>
INLINE bool needs_no_mask(unsigned mask) {
  return vector_bytes < 64 && mask == (1u << lanes<T>)-1;
}

// Only the lanes whose bits are set. The others' memory is not touched, and they stay as they are.
template <class T>
INLINE Vector<T> get_masked(Vector<T> value, const T* from, unsigned mask) {
#if AVX == 512
  if constexpr (sizeof(T) == 4) return _mm512_mask_loadu_ps(value, mask, from);
  else return _mm512_mask_loadu_pd(value, mask, from);
#elif AVX == 2
  const __m256i signs = lane_signs<T>(mask);
  const __m256 found = _mm256_maskload_ps(reinterpret_cast<const float*>(from), signs);
  return Vector<T>(_mm256_blendv_ps(__m256(value), found, __m256(signs)));
#else
  UNROLLED(i, lanes<T>)
    if (mask >> i & 1) value[i] = from[i];
  return value;
#endif
}

template <class T>
INLINE void put_masked(T* to, unsigned mask, Vector<T> value) {
#if AVX == 512
  if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(to, mask, value);
  else _mm512_mask_storeu_pd(to, mask, value);
#elif AVX == 2
  _mm256_maskstore_ps(reinterpret_cast<float*>(to), lane_signs<T>(mask), __m256(value));
#else
  UNROLLED(i, lanes<T>)
    if (mask >> i & 1) to[i] = value[i];
#endif
}

// For loops that are bound by memory: a whole vector, or the `count` elements that are left.
// The processor's own prefetching stops at each page, and leaves a sixth of the speed unused.
INLINE void prefetch_ahead(const void* at) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(at) + 1024));
}

template <class T>
INLINE Vector<T> get_up_to(const T* from, Index count) {
  prefetch_ahead(from);
  return count >= lanes<T> ? get(from) : get_first(from, count);
}

template <class T>
INLINE void put_up_to(T* to, Index count, Vector<T> value) {
  prefetch_ahead(to);
  count >= lanes<T> ? put(to, value) : put_first(to, count, value);
}

template <class T>
INLINE Vector<T> broadcast(T value) {
  return value - Vector<T>{};
}

// The other lanes become zero.
template <class V>
INLINE V keep_first(V value, Index count) {
  constexpr int width = sizeof value / sizeof value[0];
  decltype(value < value) numbers{};
  UNROLLED(i, width) numbers[i] = i;
  return numbers < int(std::min<Index>(count, width)) ? value : V{};
}

template <class To, class From>
INLINE To bits_as(From value) {
  To result;
  __builtin_memcpy(&result, &value, sizeof result);
  return result;
}

// Lane i of the result is lane Pattern::from(i, lanes) of `left` and `right` laid end to end.
template <class Pattern, class V, int... lane>
INLINE V shuffle(V left, V right, std::integer_sequence<int, lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(left, right, Pattern::from(lane, sizeof...(lane))...);
#else
  return __builtin_shuffle(left, right,
                           decltype(left < right){Pattern::from(lane, sizeof...(lane))...});
#endif
}

template <class Pattern, class V>
INLINE V shuffle(V left, V right) {
  return shuffle<Pattern>(left, right,
                          std::make_integer_sequence<int, sizeof left / sizeof left[0]>());
}

template <int half>
struct Zip {
  static constexpr int from(int i, int n) { return half * n / 2 + i / 2 + i % 2 * n; }
};

template <int parity>
struct Unzip {
  static constexpr int from(int i, int) { return 2 * i + parity; }
};

// The even or the odd blocks of both vectors, in turns.
template <int block, int parity>
struct Blocks {
  static constexpr int from(int i, int n) {
    return (i & ~block) + parity * block + (i & block ? n : 0);
  }
};

template <int block, class V, int count>
INLINE void transpose_blocks(V (&rows)[count]) {
  if constexpr (block > 0) {
    UNROLLED(i, count) {
      if (i & block) continue;
      const V upper = rows[i], lower = rows[i | block];
      rows[i] = shuffle<Blocks<block, 0>>(upper, lower);
      rows[i | block] = shuffle<Blocks<block, 1>>(upper, lower);
    }
    transpose_blocks<block / 2>(rows);
  }
}

template <class V, int count>
INLINE void transpose(V (&rows)[count]) {
  transpose_blocks<count / 2>(rows);
}

// From one vector for each phase to consecutive pixels, or back.
template <bool back, class V, int ways>
INLINE void interleave(V (&rows)[ways]) {
  if constexpr (ways == sizeof rows[0] / sizeof rows[0][0]) return transpose(rows);
  UNROLLED(round, __builtin_ctz(ways)) {
    V next[ways];
    UNROLLED(i, ways / 2) {
      if constexpr (back) {
        next[i] = shuffle<Unzip<0>>(rows[2 * i], rows[2 * i + 1]);
        next[i + ways / 2] = shuffle<Unzip<1>>(rows[2 * i], rows[2 * i + 1]);
      } else {
        next[2 * i] = shuffle<Zip<0>>(rows[i], rows[i + ways / 2]);
        next[2 * i + 1] = shuffle<Zip<1>>(rows[i], rows[i + ways / 2]);
      }
    }
    UNROLLED(i, ways) rows[i] = next[i];
  }
}
