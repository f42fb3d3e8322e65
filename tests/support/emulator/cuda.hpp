// Just enough of CUDA to run the kernels on a CPU. A block's threads are coroutines that take turns
// at barriers. This also stands in for half.cuh. C++'s own headers would triple the time to
// compile.

#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)

template <class To, class From>
To bits_as(From value) {
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

float from_half(unsigned short half) { return bits_as<_Float16>(half); }
unsigned short to_half(float wide) { return bits_as<unsigned short>(_Float16(wide)); }
unsigned __float_as_uint(float value) { return bits_as<unsigned>(value); }
float __uint_as_float(unsigned value) { return bits_as<float>(value); }

#define MATH(name)                                              \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
namespace math {
MATH(exp)
MATH(expm1)
MATH(log)
MATH(sqrt)
MATH(tanh)
template <class T>
T fmax(T a, T b) {
  return __builtin_fmax(a, b);
}
template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}
}  // namespace math
using namespace math;

struct {
  unsigned x;
} threadIdx, blockIdx, blockDim, gridDim;

static jmp_buf scheduler, coroutines[1024];
alignas(16) static unsigned shared_memory[1 << 16];

void __syncthreads() {
  if (!_setjmp(coroutines[threadIdx.x])) _longjmp(scheduler, 1);
}

template <class T>
T __shfl_xor_sync(unsigned, T value, int gap) {
  static T values[1024];
  values[threadIdx.x] = value;
  __syncthreads();
  value = values[threadIdx.x ^ gap];
  __syncthreads();
  return value;
}

static void (*body)();
static bool is_finished[1024];

static void run_thread() {
  for (;;) __syncthreads(), body(), is_finished[threadIdx.x] = true;
}

// Returns whether the words after the shared memory are untouched.
static bool run_grid(unsigned blocks, unsigned threads, unsigned shared_bytes) {
  static char stacks[1024][1 << 16];
  static unsigned started;
  for (; (threadIdx.x = started) < threads; ++started)
    if (!_setjmp(scheduler)) {
      static ucontext_t context;
      getcontext(&context), context.uc_stack = {stacks[started], 0, sizeof *stacks};
      makecontext(&context, run_thread, 0), setcontext(&context);
    }
  const unsigned words = shared_bytes / 4, nan = 0x7fff7fff;
  gridDim.x = blocks, blockDim.x = threads;
  // Blocks run last to first, and threads in either order, to show what counts on an order.
  for (blockIdx.x = blocks; blockIdx.x--;) {
    for (unsigned i = 0; i < words + 1024; ++i) shared_memory[i] = nan;
    memset(is_finished, 0, threads);
    while (memchr(is_finished, 0, threads))
      for (volatile unsigned i = 0; i < threads; ++i) {
        threadIdx.x = blockIdx.x % 2 ? threads - 1 - i : i;
        if (!is_finished[threadIdx.x] && !_setjmp(scheduler)) _longjmp(coroutines[threadIdx.x], 1);
      }
    for (unsigned i = words; i < words + 1024; ++i)
      if (shared_memory[i] != nan) return false;
  }
  return true;
}

template <unsigned... I>
struct Numbers {};

// Returns null, or what went wrong.
template <class... Arguments, unsigned... I>
const char* launch(void (*kernel)(Arguments...), Numbers<I...>, const unsigned* shape,
                   const char** values, const unsigned* sizes, unsigned count) {
  const unsigned wanted[] = {sizeof(Arguments)...};
  if (count != sizeof...(Arguments) || memcmp(sizes, wanted, sizeof wanted))
    return "the arguments do not fit the kernel";
  static void (*own)(Arguments...);
  static const char** own_values;
  own = kernel, own_values = values;
  body = [] { own(*reinterpret_cast<const Arguments*>(own_values[I])...); };
  return run_grid(shape[0], shape[1], shape[2]) ? nullptr : "it wrote beyond its shared memory";
}

template <class... Arguments>
Numbers<__integer_pack(sizeof...(Arguments))...> numbers_of(void (*)(Arguments...)) {
  return {};
}

template <class... Arguments>
const unsigned* sizes_of(void (*)(Arguments...)) {
  static const unsigned sizes[] = {sizeof(Arguments)..., 0};
  return sizes;
}

#define EXPORT(name)                                                               \
  extern "C" const unsigned* sizes_##name() { return sizes_of(name); }             \
  extern "C" const char* launch_##name(const unsigned* shape, const char** values, \
                                       const unsigned* sizes, unsigned count) {    \
    return launch(name, numbers_of(name), shape, values, sizes, count);            \
  }
