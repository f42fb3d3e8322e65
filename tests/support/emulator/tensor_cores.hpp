// This stands in for instructions.cuh.

typedef unsigned word;

word* shared_words() { return shared_memory; }
template <class T>
T opaque(T value) {
  return value;
}
template <int BYTES>
void load_if(bool exists, const void* from, word* to) {
  if (exists && (uint64)from % BYTES) __builtin_trap();
  memset(to, 0, ceil_div(BYTES, 4) * 4);
  if (exists) memcpy(to, from, BYTES);
}

// A copy spoils its place at once, and arrives only when it is awaited.
struct Copies {
  struct {
    word *to, values[4];
    int words, group;
  } at[512];
  int count, groups;
} copies[1024];

template <int WORDS>
void start_copy(word* shared, const void* global, bool exists = true) {
  if (((uint64)shared | (exists ? (uint64)global : 0)) % (4 * WORDS)) __builtin_trap();
  Copies& own = copies[threadIdx.x];
  auto& copy = own.at[own.count++] = {shared, {}, WORDS, own.groups};
  if (exists) memcpy(copy.values, global, 4 * WORDS);
  memset(shared, 255, 4 * WORDS);
}
void commit_copies() { ++copies[threadIdx.x].groups; }
template <int PENDING>
void await_copies() {
  Copies& own = copies[threadIdx.x];
  int kept = 0;
  for (int i = 0; i < own.count; ++i)
    if (auto copy = own.at[i]; copy.group >= own.groups - PENDING) own.at[kept++] = copy;
    else memcpy(copy.to, copy.values, 4 * copy.words);
  own.count = kept;
}

// A bulk copy spoils its place at once too.
struct BulkCopies {
  mutable struct {
    word* to;
    const word* from;
    unsigned words, number;
  } at[STAGES];

  template <int WORDS>
  void start(unsigned number, word* shared, const word* global) const {
    if (((uint64)shared | (uint64)global | 4 * WORDS) % 16) __builtin_trap();
    at[number % STAGES] = {shared, global, WORDS, number};
    if (threadIdx.x == 0) memset(shared, 255, 4 * WORDS);
  }
  void await(unsigned number) const {
    const auto copy = at[number % STAGES];
    if (copy.number != number) __builtin_trap();
    if (threadIdx.x == 0) memcpy(copy.to, copy.from, 4 * copy.words);
  }
};

typedef const word* Operand;
Operand operand(const word* at) { return at; }
void publish() {}
void begin_products() {}
void commit_products() {}
template <int>
void await_products() {}
void pin(float&) {}

float dot(word left, word right) {
  if (ITEM_BYTES == 4)
    return bits_as<float>(left & 0xffffe000) * bits_as<float>(right & 0xffffe000);
  return widen(left & 0xffff) * widen(right & 0xffff) + widen(left >> 16) * widen(right >> 16);
}

template <int N, int PITCH, bool KEEP>
void multiply(float* sums, const word (&rows)[4], const word* columns) {
  static word all_rows[1024][4];
  memcpy(all_rows[threadIdx.x], rows, sizeof rows);
  __syncthreads();
  for (int i = 0; i < N / 2; ++i) {
    const int half = i / 2 % 2, column = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
    float sum = KEEP ? sums[i] : 0;
    for (int k = 0; k < 8; ++k)
      sum += dot(all_rows[threadIdx.x / 4 * 4 + k % 4][k / 4 * 2 + half],
                 columns[k / 4 * PITCH + column * 4 + k % 4]);
    sums[i] = sum;
  }
  __syncthreads();
}
