// Follows the kernels' source, and runs one of them.

typedef void (*Kernel)(const item*, const item*, const item*, item*, real*, Sizes, real);

static Kernel current;
static void** arguments;
static bool finished[1024];

static void run_thread() {
  current((item*)arguments[0], (item*)arguments[1], (item*)arguments[2], (item*)arguments[3],
          (real*)arguments[4], *(Sizes*)arguments[5], *(real*)arguments[6]);
  finished[threadIdx.x] = true;
}

// Returns whether the words after the shared memory are untouched.
extern "C" bool launch(Kernel kernel, int blocks, int threads, int shared_bytes, void** given) {
  constexpr word nan = 0x7fff7fff, stack = 1 << 16;
  static std::vector<char> stacks(1024 * stack);
  current = kernel, arguments = given;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    shared_memory.assign(shared_bytes / 4 + 4096, nan);
    for (int i = 0; i < threads; ++i) {
      finished[i] = false;
      getcontext(&contexts[i]);
      contexts[i].uc_stack = {&stacks[i * stack], 0, stack};
      contexts[i].uc_link = &scheduler;
      makecontext(&contexts[i], run_thread, 0);
    }
    while (std::count(finished, finished + threads, false))
      for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x)
        if (!finished[threadIdx.x]) swapcontext(&scheduler, &contexts[threadIdx.x]);
    if (std::count(shared_memory.end() - 4096, shared_memory.end(), nan) < 4096) return false;
  }
  return true;
}
