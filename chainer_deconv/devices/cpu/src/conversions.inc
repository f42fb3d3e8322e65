// Move elements between arrays, of any float type and stride, and packed float or double.

[[maybe_unused]] constexpr Index staged = 256;  // elements that a kernel converts at a time

// float16, without branches so that loops over it vectorise.
struct Half {
  std::uint16_t bits;

  INLINE operator float() const {
    const std::int32_t fields = (bits & 0x7fff) << 13, subnormal = -(fields < 0x00800000);
    const std::int32_t normal = (fields + (112 << 23)) | (-(fields >= 0x0f800000) & 0x7f800000);
    const std::int32_t small = bits_as<std::int32_t>(float(fields) * 0x1p-37f);
    return bits_as<float>((small & subnormal) | (normal & ~subnormal) |
                          std::uint32_t(bits & 0x8000) << 16);
  }

  INLINE void operator=(float value) {
    const std::uint32_t whole = bits_as<std::uint32_t>(value);
    const std::int32_t size = whole & 0x7fffffff, capped = size < 0x47800000 ? size : 0x47800000;
    // Adding a power of two that is 2^13 times larger rounds away the bits that float16 lacks.
    const std::int32_t power =
        ((capped > 0x38800000 ? capped : 0x38800000) & 0x7f800000) + (13 << 23);
    const std::int32_t fraction =
        bits_as<std::int32_t>(bits_as<float>(capped) + bits_as<float>(power)) - power;
    bits = (fraction + (power >> 13) - (126 << 10)) | (size > 0x7f800000) << 9 |
           (whole >> 16 & 0x8000);
  }
};

// The processor's own conversions, on whole vectors. They return how many elements they have done.
INLINE Index convert_vectors([[maybe_unused]] const Half* from, [[maybe_unused]] float* to,
                             [[maybe_unused]] Index count) {
  Index i = 0;
#if defined(AVX)
  for (; i + 8 <= count; i += 8)
    _mm256_storeu_ps(to + i,
                     _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i))));
#elif defined(__aarch64__)
  for (; i + 4 <= count; i += 4)
    put(to + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from[i].bits))));
#endif
  return i;
}

INLINE Index convert_vectors([[maybe_unused]] const float* from, [[maybe_unused]] Half* to,
                             [[maybe_unused]] Index count) {
  Index i = 0;
#if defined(AVX)
  for (; i + 8 <= count; i += 8)
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i),
                     _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
  for (; i + 4 <= count; i += 4)
    vst1_u16(&to[i].bits, vreinterpret_u16_f16(vcvt_f16_f32(get(from + i))));
#endif
  return i;
}

template <class From, class To>
INLINE Index convert_vectors(const From*, To*, Index) {
  return 0;
}

// Steps are in bytes.
template <class To, class From>
INLINE void convert(const void* from, Index from_step, void* to, Index to_step, Index count) {
  using Number = std::conditional_t<std::is_same_v<From, Half>, float, From>;
  if (from_step == sizeof(From) && to_step == sizeof(To)) {
    const From* __restrict source = static_cast<const From*>(from);
    To* __restrict target = static_cast<To*>(to);
    for (Index i = convert_vectors(source, target, count); i < count; ++i)
      target[i] = Number(source[i]);
  } else if (from_step == 0 && to_step == sizeof(To)) {
    To value;
    value = Number(*static_cast<const From*>(from));
    for (Index i = 0; i < count; ++i) static_cast<To*>(to)[i] = value;
  } else {
    for (Index i = 0; i < count; ++i)
      *reinterpret_cast<To*>(static_cast<char*>(to) + i * to_step) =
          Number(*reinterpret_cast<const From*>(static_cast<const char*>(from) + i * from_step));
  }
}

template <class T>
void load(const char* elements, int item, Index stride, Index count, T* to) {
  if (item == 2) convert<T, Half>(elements, stride, to, sizeof(T), count);
  if (item == 4) convert<T, float>(elements, stride, to, sizeof(T), count);
  if (item == 8) convert<T, double>(elements, stride, to, sizeof(T), count);
}

template <class T>
void store(const T* from, Index count, char* elements, int item, Index stride) {
  if (item == 2) convert<Half, T>(from, sizeof(T), elements, stride, count);
  if (item == 4) convert<float, T>(from, sizeof(T), elements, stride, count);
  if (item == 8) convert<double, T>(from, sizeof(T), elements, stride, count);
}

template <class T>
INLINE bool is_plain(int item, Index stride) {
  return item == sizeof(T) && stride == sizeof(T);
}

template <class T>
INLINE bool is_plain(const Run& run) {
  return is_plain<T>(run.item, run.stride);
}

// The elements themselves if they are packed and of type T, or else a copy in `stage`.
template <class T>
INLINE T* loaded(const Run& run, Index count, T* stage) {
  if (is_plain<T>(run)) return reinterpret_cast<T*>(run.data);
  load(run.data, run.item, run.stride, count, stage);
  return stage;
}

// Where to write a run's elements. Call `stored` afterwards.
template <class T>
INLINE T* writable(const Run& run, T* stage) {
  return is_plain<T>(run) ? reinterpret_cast<T*>(run.data) : stage;
}

template <class T>
INLINE void stored(const Run& run, Index count, const T* written) {
  if (!is_plain<T>(run)) store(written, count, run.data, run.item, run.stride);
}

template <class T>
void copy_run(const Run& from, const Run& to, Index count) {
  if (is_plain<T>(to)) return load(from.data, from.item, from.stride, count, writable<T>(to, {}));
  T stage[staged];
  for (Index first = 0; first < count; first += staged) {
    const Index length = std::min(staged, count - first);
    stored(to.from(first), length, loaded(from.from(first), length, stage));
  }
}
