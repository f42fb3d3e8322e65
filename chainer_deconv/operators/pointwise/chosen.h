// Formula number CHOSEN, for CUDA and OpenCL.

#define IS_GPU 1

INLINE real formula(real a, real b, real c, real p) {
  const real zero = 0;
  int place = 0;
#define FORMULA(name, result) \
  if (place++ == CHOSEN) return result;
#include "formulas.h"
  return zero;
}
