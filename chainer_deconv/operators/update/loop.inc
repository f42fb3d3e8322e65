// One loop for all rules.

constexpr bool IS_GPU = false;

template <class V, class T>
INLINE V clip(V x, T least, T most) {
  return x < least ? broadcast(least) : x > most ? broadcast(most) : x;
}

template <class T>
Vector<T> through_half(Vector<T> value) {
  T numbers[lanes<T>];
  Half halves[lanes<T>];
  put(numbers, value);
  convert<Half, T>(numbers, sizeof(T), halves, 2, lanes<T>);
  convert<T, Half>(halves, 2, numbers, sizeof(T), lanes<T>);
  return get(numbers);
}

#define kept(value) (is_half ? through_half<T>(value) : (value))
#define RULE(name, statements)                                            \
  struct name {                                                           \
    template <class V, class T>                                           \
    static INLINE void step(V& p, V g, [[maybe_unused]] V* s, const T* h, \
                            [[maybe_unused]] bool is_half) {              \
      statements;                                                         \
    }                                                                     \
  };
namespace rules {
#include "rules.h"
}
#undef RULE
#undef kept

// The runs are those of the parameter, its gradient and its states.
template <class T, class Rule>
void update_run(const Traversal::Runs& runs, Index count, const Step& step) {
  T h[std::tuple_size_v<decltype(step.hyperparameters)>], stages[5][staged], *at[5] = {};
  std::copy(step.hyperparameters.begin(), step.hyperparameters.end(), h);
  const T factor = step.gradient_factor;
  const int states = step.states;
  for (Index first = 0; first < count; first += staged) {
    const Index length = std::min(staged, count - first);
    for (int j = 0; j < 2 + states; ++j) at[j] = loaded(runs[j].from(first), length, stages[j]);
    for (Index i = 0, left; (left = length - i) > 0; i += lanes<T>) {
      Vector<T> p = get_up_to(at[0] + i, left), s[3] = {};
      UNROLLED(j, 3)
        if (j < states) s[j] = get_up_to(at[2 + j] + i, left);
      Rule::step(p, get_up_to(at[1] + i, left) * factor, s, h, runs[2].item == 2);
      put_up_to(at[0] + i, left, p);
      UNROLLED(j, 3)
        if (j < states) put_up_to(at[2 + j] + i, left, s[j]);
    }
    for (int j = 0; j < 2 + states; ++j)
      if (j != 1) stored(runs[j].from(first), length, at[j]);
    if (const Run& copy = runs[2 + states]; copy.data)
      store(at[0], length, copy.from(first).data, copy.item, copy.stride);
  }
}

#define RULE(name, statements) update_run<T, rules::name>,
template <class T>
constexpr void (*loops[])(const Traversal::Runs&, Index, const Step&) = {
#include "rules.h"
};
#undef RULE
