// The last step of every forward kernel. See Epilogue in problem.py.

#include "operators/pointwise/chosen.h"

INLINE item finish(real sum, item other, real p) { return narrow(formula(sum, widen(other), 0, p)); }

// The other element of a result, in a kernel.
#define OTHER(place) (HAS_OTHER ? other[place] : (item)0)
