// The last step of every forward kernel.

#include "operators/pointwise/leaky_relu.h"

INLINE item finish(real sum, real slope) {
  return narrow(RECTIFIED ? LEAKY_RELU(sum, slope, (real)0) : sum);
}
