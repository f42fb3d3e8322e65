// Reduce windows that are products of one list of taps for each of the AXES: see taps.py.
// A team of threads makes one output of each of several planes, which share the look-ups.

#include "devices/cuda/packets.cuh"

// SUM weighs the taps. For the others, the axes' weights add up to a tap's number. PICK takes the
// tap that `numbers` has for the output, and GATHER those inputs for which it has their tap.
enum { SUM, MAXIMUM, PICK, GATHER };

struct Table {
  int64 size, outsize;
  const int *starts, *inputs;
  const real* weights;
};

struct Tables {
  int64 planes, inputs, outputs;           // the inputs and outputs of a plane
  int64 rounds, last;                      // of each team; the plane where the very last starts
  int64 sources[PLANES], targets[PLANES];  // bytes from a round's first plane to each
  Table of[AXES];
};

struct Range {
  int first, stop;
};

// The same element of another plane. A step in bytes takes two instructions, one in elements five.
template <class T>
INLINE T* beside(T* element, uint64 step) {
  return (T*)((char*)element + (sizeof(T) == ITEM_BYTES ? step : step / ITEM_BYTES * sizeof(T)));
}

INLINE real with_tap(real weight, const Table& table, int tap) {
  return MODE == SUM ? weight * table.weights[tap] : weight + table.weights[tap];
}

// Calls visit(input, weight).
template <int AXIS = 0, class Visit>
INLINE void each_tap(const Tables& tables, const Range (&ranges)[AXES], int64 input, real weight,
                     Visit visit) {
  if constexpr (AXIS == AXES) {
    visit(input, weight);
  } else {
    const Table& table = tables.of[AXIS];
#pragma unroll 1
    for (int tap = ranges[AXIS].first; tap < ranges[AXIS].stop; ++tap)
      each_tap<AXIS + 1>(tables, ranges, input * table.size + table.inputs[tap],
                         with_tap(weight, table, tap), visit);
  }
}

// The same for a warp, whose threads take the window's taps in turns.
template <class Visit>
INLINE void each_own_tap(const Tables& tables, const Range (&ranges)[AXES], Visit visit) {
  int64 count = 1;
#pragma unroll
  for (int axis = 0; axis < AXES; ++axis) count *= ranges[axis].stop - ranges[axis].first;
#pragma unroll 1
  for (int64 number = THREAD % WARP; number < count; number += WARP) {
    int64 rest = number, input = 0, step = 1;
    real weight = MODE == SUM;
#pragma unroll
    for (int axis = AXES - 1; axis >= 0; --axis) {
      const int length = ranges[axis].stop - ranges[axis].first;
      const int64 outer = axis ? quotient(rest, length) : 0;
      const int tap = ranges[axis].first + int(rest - outer * length);
      input += tables.of[axis].inputs[tap] * step, weight = with_tap(weight, tables.of[axis], tap);
      rest = outer, step *= tables.of[axis].size;
    }
    visit(input, weight);
  }
}

template <int TEAM, class Total>
INLINE void reduce(const Element* __restrict__ x, int* __restrict__ numbers,
                   Element* __restrict__ y, const Tables& tables, const Range (&ranges)[AXES],
                   int64 plane, int64 output) {
  const int64 start = plane * tables.inputs, place = plane * tables.outputs + output;
  Total totals[PLANES];
  int chosen[PLANES];
#pragma unroll
  for (int j = 0; j < PLANES; ++j) {
    totals[j] = MODE == MAXIMUM ? __uint_as_float(0xff800000) : 0;  // minus infinity
    chosen[j] = MODE == PICK ? *beside(numbers + place, tables.targets[j]) : -1;
  }
  int first_tap = -1;
  const auto visit = [&](int64 input, real weight) {
    const int tap = weight;
    if (first_tap < 0) first_tap = tap;
    real values[PLANES];
    int marks[PLANES];
#pragma unroll
    for (int j = 0; j < PLANES; ++j) {
      values[j] = beside(x + (start + input), tables.sources[j])->get();
      if (MODE == GATHER) marks[j] = *beside(numbers + (start + input), tables.sources[j]);
    }
#pragma unroll
    for (int j = 0; j < PLANES; ++j) {
      const real value = values[j];
      if (MODE == SUM) totals[j] += value * weight;
      if (MODE == PICK) totals[j] = chosen[j] == tap ? value : totals[j];
      if (MODE == GATHER) totals[j] += marks[j] == tap ? value : 0;
      // As in Chainer on a GPU, NaN never wins.
      if (MODE == MAXIMUM && value > totals[j]) totals[j] = value, chosen[j] = tap;
    }
  };
  if constexpr (TEAM > 1) each_own_tap(tables, ranges, visit);
  else each_tap(tables, ranges, 0, MODE == SUM, visit);
#pragma unroll
  for (int j = 0; j < PLANES; ++j) {
    real total = MODE == SUM ? team_sum<TEAM>(totals[j]) : totals[j];
    if (chosen[j] < 0) chosen[j] = first_tap;
#pragma unroll
    for (int gap = MODE == MAXIMUM ? TEAM / 2 : 0; gap > 0; gap /= 2) {
      const real other = __shfl_xor_sync(~0u, total, gap);
      const unsigned tap = __shfl_xor_sync(~0u, chosen[j], gap);
      if (other > total || (other == total && tap < unsigned(chosen[j])))
        total = other, chosen[j] = tap;
    }
    if (THREAD % TEAM) continue;
    beside(y + place, tables.targets[j])->set(0, total);
    if (MODE == MAXIMUM) *beside(numbers + place, tables.targets[j]) = max(chosen[j], 0);
  }
}

// The last round moves back over planes that are done, so that it too has PLANES of them.
template <int TEAM, class Total>
INLINE void in_rounds(const Element* x, int* numbers, Element* y, const Tables& tables) {
  const int64 team = (int64(BLOCK) * THREADS + THREAD) / TEAM;
  const int64 group = quotient(team, tables.outputs), output = team - group * tables.outputs;
  Range ranges[AXES];
  int64 rest = output, plane = group * tables.rounds * PLANES;
#pragma unroll
  for (int axis = AXES - 1; axis >= 0; --axis) {
    const Table& table = tables.of[axis];
    const int64 outer = axis ? quotient(rest, table.outsize) : 0, at = rest - outer * table.outsize;
    ranges[axis] = {table.starts[at], table.starts[at + 1]}, rest = outer;
  }
#pragma unroll 1
  for (int round = tables.rounds; round && plane < tables.planes; --round, plane += PLANES)
    reduce<TEAM, Total>(x, numbers, y, tables, ranges, min(plane, tables.last), output);
}

ENTRY(THREADS, 4) resample(const Element* x, int* numbers, Element* y, Tables tables) {
  in_rounds<1, real>(x, numbers, y, tables);
}

ENTRY(THREADS, 4) resample_in_warps(const Element* x, int* numbers, Element* y, Tables tables) {
  if (MODE == SUM) in_rounds<WARP, double>(x, numbers, y, tables);
  if (MODE == MAXIMUM) in_rounds<WARP, real>(x, numbers, y, tables);
}
