// The kernels of kernels.hpp, for vectors of `vector_bytes` and a given number of `registers`.

#include "simd_vectors.inc"
#include "simd_arithmetic.inc"
#include "simd_layout.inc"

template <class T>
constexpr Kernels<T> kernels = {
    lanes<T>,      lanes<T> * tile_vectors(most_tile_rows),
    multiply<T>,   dots<T>,
    transform<T>,  to_lanes<T>,
    from_lanes<T>, activate<T>,
    split<T>,      merge<T>,
    load<T>,       store<T>,
    sum<T>,
};
