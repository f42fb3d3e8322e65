// The kernels of kernels.hpp, at one level.

#include "arithmetic.inc"
#include "depthwise.inc"
#include "peaks.inc"
// These use the above.
#include "layout.inc"
#include "rows.inc"

template <class T>
constexpr Kernels<T> kernels = {
    lanes<T>,      lanes<T> * tile_vectors(most_tile_rows),
    multiply<T>,   dots<T>,
    pairs<T>,      transform<T>,
    to_lanes<T>,   from_lanes<T>,
    split<T>,      merge<T>,
    pack<T>,       unpack<T>,
    load<T>,       store<T>,
    fill<T>,       get_rows<T>,
    put_rows<T>,   add_rows<T>,
    join_peaks<T>, moments<T>,
    depthwise<T>,
};
