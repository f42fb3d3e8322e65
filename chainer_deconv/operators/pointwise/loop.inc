// One loop for all formulas.

constexpr bool IS_GPU = false;

#define FORMULA(name, result)                                             \
  struct name {                                                           \
    template <class V, class T>                                           \
    static INLINE V of(V a, [[maybe_unused]] V b, [[maybe_unused]] T p) { \
      [[maybe_unused]] const V zero{};                                    \
      return result;                                                      \
    }                                                                     \
  };
namespace formulas {
#include "formulas.h"
}
#undef FORMULA

template <class T, class Formula>
void apply_to_run(const Run& a, const Run& b, const Run& result, Index count, T p) {
  T stages[3][staged];
  const bool in_place = is_plain<T>(result.item, result.stride);
  for (Index first = 0; first < count; first += staged) {
    const Index length = std::min(staged, count - first), whole = length / lanes<T> * lanes<T>;
    const T* const left = loaded(a.at(first), a.item, a.stride, length, stages[0]);
    const T* const right = b.data ? loaded(b.at(first), b.item, b.stride, length, stages[1]) : left;
    T* const to = in_place ? reinterpret_cast<T*>(result.at(first)) : stages[2];
    for (Index i = 0; i < whole; i += lanes<T>)
      put(to + i, Formula::of(get(left + i), get(right + i), p));
    if (const Index rest = length - whole)
      put_first(to + whole, rest,
                Formula::of(get_first(left + whole, rest), get_first(right + whole, rest), p));
    if (!in_place) store(to, length, result.at(first), result.item, result.stride);
  }
}

#define FORMULA(name, result) apply_to_run<T, formulas::name>,
template <class T>
constexpr Loop<T> loops[] = {
#include "formulas.h"
};
#undef FORMULA
