// One loop for all formulas.

constexpr bool IS_GPU = false;

#define FORMULA(name, result)                                                                   \
  struct name {                                                                                 \
    template <class V, class T>                                                                 \
    static INLINE V of(V a, [[maybe_unused]] V b, [[maybe_unused]] V c, [[maybe_unused]] T p) { \
      [[maybe_unused]] const V zero{};                                                          \
      return result;                                                                            \
    }                                                                                           \
  };
namespace formulas {
#include "formulas.h"
}
#undef FORMULA

template <class T, class Chosen>
__attribute__((noinline)) void on_packed(const T* a, const T* b, const T* c, T* result, Index count,
                                         T p) {
  for (Index i = 0, left; (left = count - i) > 0; i += lanes<T>)
    put_up_to(
        result + i, left,
        Chosen::of(get_up_to(a + i, left), get_up_to(b + i, left), get_up_to(c + i, left), p));
}

template <class T, class Loop>
__attribute__((noinline)) void in_stages(const Traversal::Runs& runs, Index count, T p, Loop loop) {
  T stages[4][staged], *at[4];
  bool needs_none = true;
  UNROLLED(j, 4) needs_none &= !runs[j].data || is_plain<T>(runs[j]);
  for (Index first = 0, length; first < count; first += length) {
    length = needs_none ? count : std::min(staged, count - first);
    at[0] = writable(runs[0].from(first), stages[0]);
    UNROLLED(j, 3) {
      const Run& input = runs[j + 1];
      if (!input.data) at[j + 1] = at[j];
      else if (input.stride || !first) at[j + 1] = loaded(input.from(first), length, stages[j + 1]);
    }
    loop(at[1], at[2], at[3], at[0], length, p);
    stored(runs[0].from(first), length, at[0]);
  }
}

template <class T, class Chosen>
void on_run(const Traversal::Runs& runs, Index count, T p) {
  in_stages(runs, count, p, &on_packed<T, Chosen>);
}

#define FORMULA(name, result) on_run<T, formulas::name>,
template <class T>
constexpr Formula<T> on_runs[] = {
#include "formulas.h"
};
#undef FORMULA
