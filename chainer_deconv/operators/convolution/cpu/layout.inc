// Move pixels between the users' arrays, of any float type and stride, and workspace layouts.

// One block of up to `lanes` pixels, whose channels are `stride` bytes apart.
template <class T, bool is_whole>
INLINE void block_to_lanes(const Lanes<T>& p, const char* pixels, Index stride, Index first,
                           Index count) {
  constexpr Index n = lanes<T>;
  Vector<T> rows[n];
  UNROLLED(j, n) {
    const T* const from = reinterpret_cast<const T*>(pixels + j * stride);
    rows[j] = is_whole ? get(from) : get_first(from, count);
  }
  if (p.peaks) {
    Bits<T> peak = Bits<T>(get(p.peaks + first));
    UNROLLED(j, n) peak = maximum(peak, magnitude<T>(rows[j]));
    put(p.peaks + first, Vector<T>(peak));
  }
  transpose(rows);
  UNROLLED(j, n)
    if (is_whole || j < count) put(p.vectors + p.places[first + j], rows[j]);
}

template <class T>
void to_lanes(const Lanes<T>& given) {
  constexpr Index n = lanes<T>;
  const Lanes<T> p = given;
  const bool in_place = is_plain<T>(p.item, p.pixel_stride) && p.channels == n;
  T stage[n][staged + n];  // Rows a power of two apart would share cache sets.
  for (Index first = 0, count; first < p.count; first += count) {
    count = in_place ? p.count : std::min(staged, p.count - first);
    const char* pixels = in_place ? p.pixels : reinterpret_cast<const char*>(stage);
    const Index stride = in_place ? p.channel_stride : sizeof stage[0];
    for (Index channel = 0; channel < n && !in_place; ++channel) {
      if (channel >= p.channels) __builtin_memset(stage[channel], 0, count * sizeof(T));
      else
        load(p.pixels + channel * p.channel_stride + first * p.pixel_stride, p.item, p.pixel_stride,
             count, stage[channel]);
    }
    Index i = 0;
    for (; i + n <= count; i += n)
      block_to_lanes<T, true>(p, pixels + i * sizeof(T), stride, first + i, n);
    if (i < count)
      block_to_lanes<T, false>(p, pixels + i * sizeof(T), stride, first + i, count - i);
  }
}

template <class T, bool is_whole>
INLINE void block_from_lanes(const Lanes<T>& p, Vector<T> bias, const Ending<T>& ending,
                             char* pixels, Index stride, Index first, Index count) {
  constexpr Index n = lanes<T>;
  Vector<T> rows[n];
  UNROLLED(j, n)
    rows[j] = get(p.vectors + p.places[first + (is_whole || j < count ? j : 0)]) + bias;
  transpose(rows);
  if (ending.adds)
    UNROLLED(j, n) {
      const T* const other =
          reinterpret_cast<const T*>(std::uintptr_t(pixels) + j * stride + ending.to_other);
      rows[j] += is_whole ? get(other) : get_first(other, count);
    }
  if (ending.slope == 0)
    UNROLLED(j, n) rows[j] = rows[j] < 0 ? Vector<T>{} : rows[j];
  else if (ending.slope != 1)
    UNROLLED(j, n) rows[j] = rows[j] < 0 ? rows[j] * ending.slope : rows[j];
  UNROLLED(j, n) {
    T* const to = reinterpret_cast<T*>(pixels + j * stride);
    is_whole ? put(to, rows[j]) : put_first(to, count, rows[j]);
  }
}

template <class T>
void from_lanes(const Lanes<T>& given, const T* biases, const Ending<T>& asked) {
  constexpr Index n = lanes<T>;
  const Lanes<T> p = given;
  const bool in_place = is_plain<T>(p.item, p.pixel_stride) && p.channels == n;
  const bool accumulate = asked.adds && !asked.to_other;
  const Ending<T> ending = in_place ? asked : Ending<T>{};
  const Vector<T> bias = biases ? get_first(biases, p.channels) : Vector<T>{};
  T stage[n][staged + n];
  for (Index first = 0, count; first < p.count; first += count) {
    count = in_place ? p.count : std::min(staged, p.count - first);
    char* pixels = in_place ? p.pixels : reinterpret_cast<char*>(stage);
    const Index stride = in_place ? p.channel_stride : sizeof stage[0];
    for (Index next = 0; next < count; next += n) {
      // A whole vector that overlaps the one before is faster than a partial one.
      const Index i = next + n > count && count > n && !accumulate ? count - n : next;
      char* const to = pixels + i * sizeof(T);
      if (i + n <= count) block_from_lanes<T, true>(p, bias, ending, to, stride, first + i, n);
      else block_from_lanes<T, false>(p, bias, ending, to, stride, first + i, count - i);
    }
    for (Index channel = 0; channel < p.channels && !in_place; ++channel) {
      char* to = p.pixels + channel * p.channel_stride + first * p.pixel_stride;
      if (!accumulate) store(stage[channel], count, to, p.item, p.pixel_stride);
      else
        for (Index i = 0; i < count; ++i) reinterpret_cast<T*>(to)[i] += stage[channel][i];
    }
  }
}

// Moves the whole cycles of phases in a run, if they fill a vector. The last ones may overlap.
template <class T, bool merging, int ways>
INLINE void move_cycles(T* pixels, T* planes, Index pitch, Index cycles, T bias) {
  for (Index next = 0; next < cycles; next += lanes<T>) {
    const Index i = std::min(next, cycles - lanes<T>);
    Vector<T> rows[ways];
    UNROLLED(j, ways)
      rows[j] =
          merging ? get(planes + j * pitch + i) + bias : get(pixels + i * ways + j * lanes<T>);
    interleave<!merging>(rows);
    UNROLLED(j, ways)
      put(merging ? pixels + i * ways + j * lanes<T> : planes + j * pitch + i, rows[j]);
  }
}

// `known` is the number of ways, or 0 for one that has no vector form.
template <class T, bool merging, int known>
INLINE void move_run(T* pixels, Index count, T* planes, Index pitch, Index given, Index phase,
                     T bias) {
  const Index ways = known ? known : given;
  Index head = count, cycles = 0;
  if constexpr (known > 0) {
    const Index ahead = (ways - phase) % ways;
    if (count >= ahead + ways * lanes<T>) {
      head = ahead, cycles = (count - head) / ways;
      move_cycles<T, merging, known>(pixels + head, planes + (phase > 0), pitch, cycles, bias);
    }
  }
  if (head < count) {
    const Index tail = head + cycles * ways;
    T* const last = planes + (phase > 0) + cycles;
    for (Index i = 0; i < head; ++i)
      if (merging) pixels[i] = planes[(phase + i) * pitch] + bias;
      else planes[(phase + i) * pitch] = pixels[i];
    for (Index i = 0; tail + i < count; ++i)
      if (merging) pixels[tail + i] = last[i * pitch] + bias;
      else last[i * pitch] = pixels[tail + i];
    return;
  }
  for (Index first = 0; first < std::min(ways, count); ++first) {
    T* plane = phase + first < ways ? planes + (phase + first) * pitch
                                    : planes + (phase + first - ways) * pitch + 1;
    for (Index i = first; i < count; i += ways, ++plane)
      if (merging) pixels[i] = *plane + bias;
      else *plane = pixels[i];
  }
}

template <class T, bool merging>
INLINE void move_plain(T* pixels, Index count, T* planes, Index pitch, Index ways, Index phase,
                       T bias) {
  switch (ways) {
    case 1:
      return move_run<T, merging, 1>(pixels, count, planes, pitch, ways, phase, bias);
    case 2:
      return move_run<T, merging, 2>(pixels, count, planes, pitch, ways, phase, bias);
    case 4:
      return move_run<T, merging, 4>(pixels, count, planes, pitch, ways, phase, bias);
    case 8:
      return move_run<T, merging, 8>(pixels, count, planes, pitch, ways, phase, bias);
    default:
      return move_run<T, merging, 0>(pixels, count, planes, pitch, ways, phase, bias);
  }
}

template <class T, bool merging>
INLINE void move_phases(const Phases<T>& p, T bias) {
  if (is_plain<T>(p.item, p.pixel_stride))
    return move_plain<T, merging>(reinterpret_cast<T*>(p.pixels), p.count, p.planes, p.pitch,
                                  p.ways, p.phase, bias);
  T stage[staged];
  for (Index first = 0; first < p.count; first += staged) {
    const Index count = std::min(staged, p.count - first), place = p.phase + first;
    char* const pixels = p.pixels + first * p.pixel_stride;
    if (!merging) load(pixels, p.item, p.pixel_stride, count, stage);
    move_plain<T, merging>(stage, count, p.planes + place / p.ways, p.pitch, p.ways, place % p.ways,
                           bias);
    if (merging) store(stage, count, pixels, p.item, p.pixel_stride);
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

// Some channels at a time, which share the look-ups.
template <class T, bool unpacking, int ways, int together>
INLINE void move_channels(const Box<T>& p, Index first, const T* biases) {
  const Index step = p.planes_step;
  T *const pixels = p.pixels + first * p.channel_step, *planes = p.planes + first * step;
  const std::int32_t* stop = p.pieces.starts;
  const Pieces::Piece* piece = p.pieces.all;
  T bias[together];
  UNROLLED(c, together) bias[c] = biases ? biases[first + c] : 0;
  for (T* const last = planes + step; planes < last; planes += ways * p.pitch)
    for (T* cycle = planes; cycle < planes + p.pitch; cycle += lanes<T>) {
      Vector<T> rows[together][ways] = {};
      if constexpr (unpacking)
        UNROLLED(c, together) {
          UNROLLED(j, ways) rows[c][j] = get(cycle + c * step + j * p.pitch) + bias[c];
          interleave<false>(rows[c]);
        }
      UNROLLED(j, ways)
        for (const Pieces::Piece* const end = p.pieces.all + *++stop; piece != end; ++piece) {
          const auto [offset, mask] = *piece;
          T* const at = pixels + offset;
          if (p.ahead)
            UNROLLED(c, together) __builtin_prefetch(at + c * p.channel_step + p.ahead, 0, 2);
          if (needs_no_mask<T>(mask))
            UNROLLED(c, together)
              if (unpacking) put(at + c * p.channel_step, rows[c][j]);
              else rows[c][j] = get(at + c * p.channel_step);
          else
            UNROLLED(c, together)
              if (unpacking) put_masked(at + c * p.channel_step, mask, rows[c][j]);
              else rows[c][j] = get_masked(rows[c][j], at + c * p.channel_step, mask);
        }
      if constexpr (!unpacking)
        UNROLLED(c, together) {
          interleave<true>(rows[c]);
          UNROLLED(j, ways) put(cycle + c * step + j * p.pitch, rows[c][j]);
        }
    }
}

template <class T, bool unpacking, int ways>
void move_box(const Box<T>& given, const T* biases) {
  if constexpr (ways > 1)
    if (given.ways < ways) return move_box<T, unpacking, ways / 2>(given, biases);
  const Box<T> p = given;
  constexpr int together = 4 / ways;
  Index first = 0;
  for (; together > 1 && first + together <= p.channels; first += together)
    move_channels<T, unpacking, ways, together>(p, first, biases);
  for (; first < p.channels; ++first) move_channels<T, unpacking, ways, 1>(p, first, biases);
}

template <class T>
void pack(const Box<T>& p) {
  move_box<T, false, 4>(p, nullptr);
}

template <class T>
void unpack(const Box<T>& p, const T* bias) {
  move_box<T, true, 4>(p, bias);
}
