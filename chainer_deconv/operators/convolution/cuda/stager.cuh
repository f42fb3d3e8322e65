// Brings a box of an array's pixels, in several planes, to shared memory. It goes through
// registers, so that one chunk is on its way while the last is multiplied.
//
// A Box has: extent(axis), the pixels to visit, step(axis) apart; place(axis, i), what the i-th of
// them adds to the place in shared memory; PIXELS; CHANNELS in all; PLANES, each PITCH words; TEAM,
// the threads that share a plane; and OF_SAMPLES, whether a word pairs two samples or two channels.

// An EXACT left operand stays whole. A right one gets its two parts, PART_WORDS apart.
template <bool IS_LEFT>
INLINE void store(word* to, const item (&values)[PAIR]) {
#if ITEM_BYTES == 2
  *to = values[0] | word(values[1]) << 16;
#else
  const word high = EXACT && IS_LEFT ? __float_as_uint(values[0]) : round_to_tf32(values[0]);
  *to = high;
  if (EXACT && !IS_LEFT) to[PART_WORDS] = low_part(values[0], high);
#endif
}

template <class Box>
class Stager {
 public:
  // Pixels outside the array are zeros.
  INLINE void locate(const Layout& layout, const number (&origin)[AXES]) {
    UNROLLED(round, ROUNDS) {
      unsigned digits = opaque(pixel(round));
      bool exists = digits < Box::PIXELS;
      number offset = 0;
      INSIDE_OUT(axis) {
        const number index =
            origin[axis] + next_digit(&digits, Box::extent(axis)) * Box::step(axis);
        exists &= is_within(index, layout.size[axis]);
        offset += (exists ? index : 0) * layout.step[axis];
        if (axis == 0) has_second_[round] = !Box::OF_SAMPLES || index + 1 < layout.size[0];
      }
      offsets_[round] = exists ? offset : -1;
    }
  }

  // Channels from `first` on, of which `count` exist.
  INLINE void fetch(const item* first, const Layout& layout, int count) {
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
          held_[share][round][half] = load_if(has_pixel & has_channel, pixels + half * pair_step);
        }
        pixels = opaque(pixels + TEAMS * SPAN * step);
      }
    }
  }

  template <bool IS_LEFT>
  INLINE void put(word* shared) const {
    UNROLLED(round, ROUNDS) {
      unsigned digits = pixel(round);
      if (digits >= Box::PIXELS) continue;
      word* to = shared;
      INSIDE_OUT(axis) to += Box::place(axis, next_digit(&digits, Box::extent(axis)));
      UNROLLED(share, SHARES)
        if (plane(share) < Box::PLANES)
          store<IS_LEFT>(to + plane(share) * Box::PITCH, held_[share][round]);
    }
  }

 private:
  static constexpr int TEAMS = THREADS / Box::TEAM;
  static constexpr int ROUNDS = ceil_div(Box::PIXELS, Box::TEAM),
                       SHARES = ceil_div(Box::PLANES, TEAMS);

  static INLINE int pixel(int round) { return round * Box::TEAM + threadIdx.x % Box::TEAM; }
  static INLINE int plane(int share) { return share * TEAMS + threadIdx.x / Box::TEAM % TEAMS; }

  number offsets_[ROUNDS];
  bool has_second_[ROUNDS];
  item held_[SHARES][ROUNDS][PAIR];
};
