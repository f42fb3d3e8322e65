// Just enough of CUDA to run the kernels on a CPU. A block's threads are coroutines that take turns
// at barriers. This stands in for numbers.cuh and instructions.cuh.

#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <vector>

#define __device__
#define __global__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)

using std::min;
typedef long long int64;
typedef unsigned word;

template <class To, class From>
To bits_as(From value) {
  To result;
  std::memcpy(&result, &value, sizeof result);
  return result;
}

#if ITEM_BYTES == 2
typedef unsigned short item;
typedef float real;
real widen(item value) { return bits_as<_Float16>(value); }
item narrow(real value) { return bits_as<item>(_Float16(value)); }
#else
typedef std::conditional_t<ITEM_BYTES == 4, float, double> item, real;
real widen(item value) { return value; }
item narrow(real value) { return value; }
#endif

word __float_as_uint(float value) { return bits_as<word>(value); }
float __uint_as_float(word value) { return bits_as<float>(value); }

struct {
  unsigned x;
} threadIdx, blockIdx;

ucontext_t scheduler, contexts[1024];
std::vector<word> shared_memory;

void __syncthreads() { swapcontext(&contexts[threadIdx.x], &scheduler); }

word* shared_words() { return shared_memory.data(); }
word round_to_tf32(float value) {
  return value == value ? (bits_as<word>(value) + 0x1000) & 0xffffe000 : 0x7fffffff;
}
template <class T>
T opaque(T value) {
  return value;
}
item load_if(bool exists, const item* from) { return exists ? *from : 0; }
void start_copy(word* shared, const word* global) { std::memcpy(shared, global, 16); }
void publish() { __syncthreads(); }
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
  std::memcpy(all_rows[threadIdx.x], rows, sizeof rows);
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
