// The kernels of kernels.hpp, at one level.

#include "arithmetic.inc"
#include "layout.inc"

template <class T>
constexpr Kernels<T> kernels = {
    lanes<T>,      lanes<T> * tile_vectors(most_tile_rows),
    multiply<T>,   dots<T>,
    transform<T>,  to_lanes<T>,
    from_lanes<T>, activate<T>,
    split<T>,      merge<T>,
    load<T>,       store<T>,
};
