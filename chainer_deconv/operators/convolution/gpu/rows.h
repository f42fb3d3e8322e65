// For the direct kernels, in which a thread owns RUN pixels of the stride phases on the last axis.
// Only that axis is unrolled, which bounds the code whatever the kernel's size.

// Items that move in one instruction.
#define PACKET(name, width)                                     \
  typedef struct __attribute__((aligned(width * ITEM_BYTES))) { \
    item at[width];                                             \
  } name;

// Defines a load of pixels FIRST to FIRST + COUNT after `start`, or of zeros outside the row. Both
// `start` and the row's size are multiples of WIDTH.
#define LOADER(name, FIRST, WIDTH, COUNT)                                                          \
  PACKET(name##_packet, WIDTH)                                                                     \
  INLINE void name(GLOBAL const item* row, number start, number size, bool exists, real* pixels) { \
    UNROLLED(i, COUNT) {                                                                           \
      const int past = ((FIRST + i) % WIDTH + WIDTH) % WIDTH;                                      \
      const bool in_packet = i >= past && i - past + WIDTH <= COUNT;                               \
      const number at = start + FIRST + i;                                                         \
      if (!in_packet) {                                                                            \
        pixels[i] = widen(exists && is_within(at, size) ? row[at] : (item)0);                      \
      } else if (past == 0) {                                                                      \
        name##_packet packet = {{0}};                                                              \
        if (exists && is_within(at, size)) packet = *(GLOBAL const name##_packet*)(row + at);      \
        UNROLLED(j, WIDTH) pixels[i + j] = widen(packet.at[j]);                                    \
      }                                                                                            \
    }                                                                                              \
  }

LOADER(load_window, WINDOW_START, SOURCE_WIDTH, WINDOW)
