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

template <class T, class Formula>
void on_packed(const T* a, const T* b, const T* c, T* result, Index count, T p) {
  for (Index i = 0, left; (left = count - i) > 0; i += lanes<T>)
    put_up_to(
        result + i, left,
        Formula::of(get_up_to(a + i, left), get_up_to(b + i, left), get_up_to(c + i, left), p));
}

#define FORMULA(name, result) on_packed<T, formulas::name>,
template <class T>
constexpr void (*loops[])(const T*, const T*, const T*, T*, Index, T) = {
#include "formulas.h"
};
#undef FORMULA

// The runs are the result's and the inputs'.
template <class T>
void apply_to_run(Index formula, const Traversal::Runs& runs, Index count, T p) {
  T stages[4][staged], *at[4];
  for (Index first = 0; first < count; first += staged) {
    const Index length = std::min(staged, count - first);
    at[0] = writable(runs[0].from(first), stages[0]);
    UNROLLED(j, 3) {
      const Run& input = runs[j + 1];
      if (!input.data) at[j + 1] = at[j];
      else if (input.stride || !first) at[j + 1] = loaded(input.from(first), length, stages[j + 1]);
    }
    loops<T>[formula](at[1], at[2], at[3], at[0], length, p);
    stored(runs[0].from(first), length, at[0]);
  }
}
