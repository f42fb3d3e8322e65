// Brings a box of an array's pixels, in several planes, to shared memory, while earlier chunks are
// multiplied. A left operand of float32 is copied there directly. Any other goes through
// registers, to be paired or rounded.
//
// A Box has: extent(axis), the pixels to visit, step(axis) apart; place(axis, i), what the i-th of
// them adds to the place in shared memory; WIDTH, the adjacent pixels that are copied at once, and
// PACKETS of those; CHANNELS in all; PLANES, each PITCH words; TEAM, the threads that share a
// plane; OF_SAMPLES, whether a word pairs two samples or two channels; and IS_LEFT, its operand.

template <int N>
struct alignas(4 * N) Words {
  word at[N];
};

// Makes N words of an operand from what load_if has brought. A right operand of float32 is
// rounded, and an EXACT one gets its low parts, PART_WORDS further on. item(half, i) has a number
// in its lowest bits.
template <int N, class Item>
INLINE void store(word* to, Item item) {
  Words<N> highs, lows;
  UNROLLED(i, N) {
    const float value = __uint_as_float(item(0, i));
    highs.at[i] = PAIR == 2 ? item(0, i) & 0xffff | item(PAIR - 1, i) << 16 : rounded(item(0, i));
    lows.at[i] = low_part(value, highs.at[i]);
  }
  *reinterpret_cast<Words<N>*>(to) = highs;
  if (EXACT) *reinterpret_cast<Words<N>*>(to + PART_WORDS) = lows;
}

template <class Box>
class Stager {
 public:
  // Pixels outside the array are zeros.
  INLINE void locate(const Layout& layout, const number (&origin)[AXES]) {
    UNROLLED(round, ROUNDS) {
      unsigned digits = opaque(packet(round));
      bool exists = digits < Box::PACKETS;
      number offset = 0;
      INSIDE_OUT(axis) {
        const number index = origin[axis] + next_pixel(&digits, axis) * Box::step(axis);
        exists &= is_within(index, layout.size[axis]);
        offset += (exists ? index : 0) * layout.step[axis];
        if (axis == 0) has_second_[round] = !Box::OF_SAMPLES || index + 1 < layout.size[0];
      }
      offsets_[round] = exists ? offset : -1;
    }
  }

  // Channels from `first` on, of which `count` exist.
  INLINE void fetch(const item* first, const Layout& layout, int count, word* shared) {
    constexpr int SPAN = Box::OF_SAMPLES ? 1 : PAIR;  // channels in a plane
    constexpr bool ALL_EXIST =
        Box::CHANNELS % (Box::PLANES * SPAN) == 0 && Box::PLANES % TEAMS == 0;
    const int64 step = layout.channel_step, pair_step = Box::OF_SAMPLES ? layout.step[0] : step;
    const int own = plane(0) * SPAN, remaining = opaque(min(count, Box::PLANES * SPAN) - own);
    UNROLLED(round, ROUNDS) {
      const item* pixels = first + own * step + offsets_[round];
      UNROLLED(share, SHARES) {
        UNROLLED(half, PAIR) {
          const bool has_pixel = (offsets_[round] >= 0) & (half == 0 || has_second_[round]);
          const bool has_channel = ALL_EXIST || share * TEAMS * SPAN + half % SPAN < remaining;
          if constexpr (!IS_COPIED)
            load_if<BYTES>(has_pixel & has_channel, pixels + half * pair_step,
                           held_[share][round][half]);
          else if (is_own(round, share))
            start_copy<Box::WIDTH>(shared + place(round, share), pixels, has_pixel & has_channel);
        }
        pixels = opaque(pixels + TEAMS * SPAN * step);
      }
    }
  }

  INLINE void put(word* shared) const {
    if constexpr (!IS_COPIED)
      UNROLLED(round, ROUNDS)
        UNROLLED(share, SHARES)
          if (is_own(round, share))
            store<Box::WIDTH>(shared + place(round, share), [&](int half, int i) {
              return held_[share][round][half][i / PAIR] >> i % PAIR * 16;
            });
  }

 private:
  static constexpr bool IS_COPIED = PAIR == 1 && Box::IS_LEFT;
  static constexpr int TEAMS = THREADS / Box::TEAM, BYTES = Box::WIDTH * ITEM_BYTES;
  static constexpr int ROUNDS = ceil_div(Box::PACKETS, Box::TEAM),
                       SHARES = ceil_div(Box::PLANES, TEAMS);

  static INLINE int packet(int round) { return round * Box::TEAM + threadIdx.x % Box::TEAM; }
  static INLINE int plane(int share) { return share * TEAMS + threadIdx.x / Box::TEAM % TEAMS; }

  static INLINE bool is_own(int round, int share) {
    return packet(round) < Box::PACKETS && plane(share) < Box::PLANES;
  }

  static INLINE int next_pixel(unsigned* digits, int axis) {
    const int width = axis == LAST ? Box::WIDTH : 1;
    return next_digit(digits, Box::extent(axis) / width) * width;
  }

  static INLINE int place(int round, int share) {
    unsigned digits = packet(round);
    int place = plane(share) * Box::PITCH;
    INSIDE_OUT(axis) place += Box::place(axis, next_pixel(&digits, axis));
    return place;
  }

  number offsets_[ROUNDS];
  bool has_second_[ROUNDS];
  word held_[SHARES][ROUNDS][PAIR][ceil_div(BYTES, 4)];
};
