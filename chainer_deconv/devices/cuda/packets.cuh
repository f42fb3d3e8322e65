// For kernels that run at memory speed, in blocks of up to THREADS, on packets of WIDTH elements.
// A thread issues IN_FLIGHT loads before it waits for one.

template <int BYTES>
struct Stored {
  typedef double type;
};
template <>
struct Stored<4> {
  typedef float type;
};
template <>
struct Stored<2> {
  typedef unsigned short type;
};

// Elements that move in one instruction.
template <int N, int BYTES = ITEM_BYTES>
struct alignas(N* BYTES) PacketOf {
  typename Stored<BYTES>::type at[N];

  INLINE real get(int i = 0) const {
    if constexpr (BYTES == 2) return from_half(at[i]);
    else return at[i];
  }

  INLINE void set(int i, real value) {
    if constexpr (BYTES == 2) at[i] = to_half(value);
    else at[i] = value;
  }
};

typedef PacketOf<WIDTH> Packet;

// The packet that starts at an element of an array.
template <int N, int BYTES>
INLINE PacketOf<N, BYTES> load(const PacketOf<1, BYTES>* array, int64 element) {
  return *reinterpret_cast<const PacketOf<N, BYTES>*>(array + element);
}

template <int N, int BYTES>
INLINE void store(PacketOf<1, BYTES>* array, int64 element, PacketOf<N, BYTES> packet) {
  *reinterpret_cast<PacketOf<N, BYTES>*>(array + element) = packet;
}

typedef PacketOf<1> Element;

// Splitting a 64-bit index costs more than the memory traffic, so it is done only when needed.
INLINE int64 quotient(int64 value, int64 divisor) {
  return (value | divisor) >> 32 ? value / divisor : unsigned(value) / unsigned(divisor);
}

constexpr int WARP = 32;

// Over a TEAM of adjacent threads, all of which get it. The order of the additions is fixed.
template <int TEAM, class T>
INLINE T team_sum(T value) {
#pragma unroll
  for (int gap = TEAM / 2; gap > 0; gap /= 2) value += __shfl_xor_sync(~0u, value, gap);
  return value;
}
