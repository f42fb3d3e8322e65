// Copy an array of any strides, and of floats of FROM_BYTES, into a packed one of items.

typedef struct {
  int64 start, size[RANK], step[RANK];  // in items
} View;

__kernel void pack(GLOBAL const void* from, GLOBAL item* to, const View view) {
  int64 flat = get_global_id(0), at = view.start;
  for (int axis = RANK - 1; axis >= 0; --axis) {
    at += flat % view.size[axis] * view.step[axis];
    flat /= view.size[axis];
  }
  if (flat > 0) return;
#if FROM_BYTES == 2
  to[get_global_id(0)] = narrow(vload_half(at, (GLOBAL const half*)from));
#elif FROM_BYTES == 4
  to[get_global_id(0)] = narrow(((GLOBAL const float*)from)[at]);
#else
  to[get_global_id(0)] = narrow(((GLOBAL const double*)from)[at]);
#endif
}
