// The loops of formulas.h, for kernels that apply one as they store.
#pragma once

#include "devices/cpu/src/levels.hpp"
#include "devices/cpu/src/view.hpp"

// It takes the runs of the result and of the inputs, their length, and the scalar.
template <class T>
using Formula = void (*)(const Traversal::Runs&, Index, T);

template <class T>
Formula<T> formula_at(Level level, Index number);
