// Move cells between the users' arrays, of any float type and stride, and scratch layouts.

constexpr Index staged = 256;  // cells that are converted at a time

template <class To, class From>
INLINE To bits_as(From value) {
  To result;
  __builtin_memcpy(&result, &value, sizeof result);
  return result;
}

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

// Steps are in bytes.
template <class To, class From>
INLINE void convert(const void* from, Index from_step, void* to, Index to_step, Index count) {
  using Number = std::conditional_t<std::is_same_v<From, Half>, float, From>;
  if (from_step == sizeof(From) && to_step == sizeof(To)) {
    const From* __restrict source = static_cast<const From*>(from);
    To* __restrict target = static_cast<To*>(to);
    for (Index i = 0; i < count; ++i) target[i] = Number(source[i]);
  } else {
    for (Index i = 0; i < count; ++i)
      *reinterpret_cast<To*>(static_cast<char*>(to) + i * to_step) =
          Number(*reinterpret_cast<const From*>(static_cast<const char*>(from) + i * from_step));
  }
}

template <class T>
void load(const char* cells, int item, Index stride, Index count, T* to) {
  if (item == 2) convert<T, Half>(cells, stride, to, sizeof(T), count);
  if (item == 4) convert<T, float>(cells, stride, to, sizeof(T), count);
  if (item == 8) convert<T, double>(cells, stride, to, sizeof(T), count);
}

template <class T>
void store(const T* from, Index count, char* cells, int item, Index stride) {
  if (item == 2) convert<Half, T>(from, sizeof(T), cells, stride, count);
  if (item == 4) convert<float, T>(from, sizeof(T), cells, stride, count);
  if (item == 8) convert<double, T>(from, sizeof(T), cells, stride, count);
}

template <class T>
INLINE bool is_plain(int item, Index stride) {
  return item == sizeof(T) && stride == sizeof(T);
}

// In all that follows, a run's last vector overlaps the one before instead of being partial.

template <class T>
void to_lanes(const Lanes<T>& given) {
  constexpr Index n = lanes<T>;
  const Lanes<T> p = given;
  const bool in_place = is_plain<T>(p.item, p.cell_stride) && p.channels == n && p.count >= n;
  T stage[n][staged];
  for (Index first = 0, count; first < p.count; first += count) {
    count = in_place ? p.count : std::min(staged, p.count - first);
    const char* cells = in_place ? p.cells : reinterpret_cast<const char*>(stage);
    const Index stride = in_place ? p.channel_stride : sizeof stage[0];
    for (Index channel = 0; channel < n && !in_place; ++channel) {
      put(stage[channel], Vector<T>{});
      if (channel >= p.channels) __builtin_memset(stage[channel], 0, count * sizeof(T));
      else
        load(p.cells + channel * p.channel_stride + first * p.cell_stride, p.item, p.cell_stride,
             count, stage[channel]);
    }
    for (Index next = 0; next < count; next += n) {
      const Index i = std::max<Index>(std::min(next, count - n), 0);
      Vector<T> rows[n];
      UNROLLED(j, n) rows[j] = get(reinterpret_cast<const T*>(cells + j * stride) + i);
      transpose(rows);
      UNROLLED(j, n)
        if (j < count) put(p.vectors + p.places[first + i + j], rows[j]);
    }
  }
}

template <class T>
void from_lanes(const Lanes<T>& given, const T* bias, T slope, bool accumulate) {
  constexpr Index n = lanes<T>;
  const Lanes<T> p = given;
  const bool in_place =
      is_plain<T>(p.item, p.cell_stride) && p.channels == n && p.count >= n && !accumulate;
  T stage[n][staged], offsets[n] = {};
  for (Index channel = 0; bias && channel < p.channels; ++channel) offsets[channel] = bias[channel];
  const Vector<T> offset = get(offsets);
  for (Index first = 0, count; first < p.count; first += count) {
    count = in_place ? p.count : std::min(staged, p.count - first);
    char* cells = in_place ? p.cells : reinterpret_cast<char*>(stage);
    const Index stride = in_place ? p.channel_stride : sizeof stage[0];
    for (Index next = 0; next < count; next += n) {
      const Index i = std::max<Index>(std::min(next, count - n), 0);
      Vector<T> rows[n];
      UNROLLED(j, n)
        rows[j] = j < count ? get(p.vectors + p.places[first + i + j]) + offset : offset;
      if (slope != 1)
        UNROLLED(j, n) rectify(rows[j], slope);
      transpose(rows);
      UNROLLED(j, n) put(reinterpret_cast<T*>(cells + j * stride) + i, rows[j]);
    }
    for (Index channel = 0; channel < p.channels && !in_place; ++channel) {
      char* to = p.cells + channel * p.channel_stride + first * p.cell_stride;
      if (!accumulate) store(stage[channel], count, to, p.item, p.cell_stride);
      else
        for (Index i = 0; i < count; ++i) reinterpret_cast<T*>(to)[i] += stage[channel][i];
    }
  }
}

// Moves the whole cycles of phases in a run, if they fill a vector.
template <class T, bool merging, int ways>
INLINE void move_cycles(T* cells, T* planes, Index pitch, Index cycles, T bias) {
  for (Index next = 0; next < cycles; next += lanes<T>) {
    const Index i = std::min(next, cycles - lanes<T>);
    Vector<T> rows[ways];
    UNROLLED(j, ways)
      rows[j] = merging ? get(planes + j * pitch + i) + bias : get(cells + i * ways + j * lanes<T>);
    interleave<!merging>(rows);
    UNROLLED(j, ways)
      put(merging ? cells + i * ways + j * lanes<T> : planes + j * pitch + i, rows[j]);
  }
}

// `known` is the number of ways, or 0 for one that has no vector form.
template <class T, bool merging, int known>
INLINE void move_run(T* cells, Index count, T* planes, Index pitch, Index given, Index phase,
                     T bias) {
  const Index ways = known ? known : given;
  Index head = count, cycles = 0;
  if constexpr (known > 0) {
    const Index ahead = (ways - phase) % ways;
    if (count >= ahead + ways * lanes<T>) {
      head = ahead, cycles = (count - head) / ways;
      move_cycles<T, merging, known>(cells + head, planes + (phase > 0), pitch, cycles, bias);
    }
  }
  if (head < count) {
    const Index tail = head + cycles * ways;
    T* const last = planes + (phase > 0) + cycles;
    for (Index i = 0; i < head; ++i)
      if (merging) cells[i] = planes[(phase + i) * pitch] + bias;
      else planes[(phase + i) * pitch] = cells[i];
    for (Index i = 0; tail + i < count; ++i)
      if (merging) cells[tail + i] = last[i * pitch] + bias;
      else last[i * pitch] = cells[tail + i];
    return;
  }
  for (Index first = 0; first < std::min(ways, count); ++first) {
    T* plane = phase + first < ways ? planes + (phase + first) * pitch
                                    : planes + (phase + first - ways) * pitch + 1;
    for (Index i = first; i < count; i += ways, ++plane)
      if (merging) cells[i] = *plane + bias;
      else *plane = cells[i];
  }
}

template <class T, bool merging>
INLINE void move_plain(T* cells, Index count, T* planes, Index pitch, Index ways, Index phase,
                       T bias) {
  switch (ways) {
    case 1:
      return move_run<T, merging, 1>(cells, count, planes, pitch, ways, phase, bias);
    case 2:
      return move_run<T, merging, 2>(cells, count, planes, pitch, ways, phase, bias);
    case 4:
      return move_run<T, merging, 4>(cells, count, planes, pitch, ways, phase, bias);
    case 8:
      return move_run<T, merging, 8>(cells, count, planes, pitch, ways, phase, bias);
    default:
      return move_run<T, merging, 0>(cells, count, planes, pitch, ways, phase, bias);
  }
}

template <class T, bool merging>
INLINE void move_phases(const Phases<T>& p, T bias) {
  if (is_plain<T>(p.item, p.cell_stride))
    return move_plain<T, merging>(reinterpret_cast<T*>(p.cells), p.count, p.planes, p.pitch, p.ways,
                                  p.phase, bias);
  T stage[staged];
  for (Index first = 0; first < p.count; first += staged) {
    const Index count = std::min(staged, p.count - first), place = p.phase + first;
    char* const cells = p.cells + first * p.cell_stride;
    if (!merging) load(cells, p.item, p.cell_stride, count, stage);
    move_plain<T, merging>(stage, count, p.planes + place / p.ways, p.pitch, p.ways, place % p.ways,
                           bias);
    if (merging) store(stage, count, cells, p.item, p.cell_stride);
  }
}

template <class T>
void split(const Phases<T>& p) {
  move_phases<T, false>(p, 0);
}

template <class T>
void merge(const Phases<T>& p, T bias) {
  move_phases<T, true>(p, bias);
}

template <class T>
void activate(T* values, Index count, T bias, T slope) {
  for (Index i = 0; i < count; i += lanes<T>) {
    Vector<T> value = get(values + i) + bias;
    rectify(value, slope);
    put(values + i, value);
  }
}

template <class T>
double sum(const char* cells, int item, Index stride, Index count) {
  double total = 0;
  T stage[staged];
  for (Index first = 0; first < count; first += staged) {
    const Index length = std::min(staged, count - first);
    const T* values = stage;
    if (is_plain<T>(item, stride)) values = reinterpret_cast<const T*>(cells) + first;
    else load(cells + first * stride, item, stride, length, stage);
    Vector<T> even{}, odd{};
    Index i = 0;
    for (; i + 2 * lanes<T> <= length; i += 2 * lanes<T>)
      even += get(values + i), odd += get(values + i + lanes<T>);
    total += sum_of_lanes<T>(even + odd);
    for (; i < length; ++i) total += values[i];
  }
  return total;
}
