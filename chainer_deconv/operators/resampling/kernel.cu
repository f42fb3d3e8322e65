// Reduce windows that are products of one list of taps for each of the AXES: see taps.py.
// A team of MEMBERS makes a RUN of adjacent outputs of each of PLANES, which share the look-ups.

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
  int64 planes, inputs, outputs;  // the inputs and outputs of a plane
  Table of[AXES];
};

struct Range {
  int first, stop;
};

#if MEMBERS > 1
typedef double Total;  // Its windows are long.
#else
typedef real Total;
#endif

INLINE real with_tap(real weight, const Table& table, int tap) {
  return MODE == SUM ? weight * table.weights[tap] : weight + table.weights[tap];
}

// Calls visit(output of the run, input, weight). The last ranges are those of the run.
template <int AXIS = 0, class Visit>
INLINE void each_tap(const Tables& tables, const Range (&ranges)[AXES - 1 + RUN], int64 input,
                     real weight, Visit visit) {
  const Table& table = tables.of[AXIS];
#pragma unroll
  for (int i = 0; i < (AXIS + 1 == AXES ? RUN : 1); ++i)
#pragma unroll 1
    for (int tap = ranges[AXIS + i].first; tap < ranges[AXIS + i].stop; ++tap) {
      const int64 own = input * table.size + table.inputs[tap];
      if constexpr (AXIS + 1 == AXES) visit(i, own, with_tap(weight, table, tap));
      else each_tap<AXIS + 1>(tables, ranges, own, with_tap(weight, table, tap), visit);
    }
}

// The same for a team, whose members take the window's taps in turns.
template <class Visit>
INLINE void each_own_tap(const Tables& tables, const Range (&ranges)[AXES - 1 + RUN], Visit visit) {
  int64 count = 1;
#pragma unroll
  for (int axis = 0; axis < AXES; ++axis) count *= ranges[axis].stop - ranges[axis].first;
#pragma unroll 2
  for (int64 number = THREAD % MEMBERS; number < count; number += MEMBERS) {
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
    visit(0, input, weight);
  }
}

ENTRY(THREADS, 4)
resample(const Element* __restrict__ x, int* __restrict__ numbers, Element* __restrict__ y,
         Tables tables) {
  const int64 start = (int64(BLOCK) * THREADS + THREAD) / MEMBERS * RUN;
  const int64 group = quotient(start, tables.outputs), output = start - group * tables.outputs;
  if (group * PLANES >= tables.planes) return;
  Range ranges[AXES - 1 + RUN];
  int64 rest = output;
#pragma unroll
  for (int axis = AXES - 1; axis >= 0; --axis) {
    const Table& table = tables.of[axis];
    const int64 outer = axis ? quotient(rest, table.outsize) : 0, at = rest - outer * table.outsize;
#pragma unroll
    for (int i = 0; i < (axis + 1 == AXES ? RUN : 1); ++i)
      ranges[axis + i] = {table.starts[at + i], table.starts[at + i + 1]};
    rest = outer;
  }
  // Planes beyond the last one repeat it.
  const int count = min(tables.planes - group * PLANES, int64(PLANES));
  const int64 first = group * PLANES, place = first * tables.outputs + output;
  Total totals[PLANES][RUN];
  int chosen[PLANES];  // Only a run of one needs them.
  int64 planes[PLANES];
#pragma unroll
  for (int j = 0; j < PLANES; ++j) {
    for (Total& total : totals[j])
      total = MODE == MAXIMUM ? __uint_as_float(0xff800000) : 0;  // -inf
    chosen[j] = MODE == PICK && j < count ? numbers[place + j * tables.outputs] : -1;
    planes[j] = (first + min(j, count - 1)) * tables.inputs;
  }
  const auto visit = [&](int i, int64 input, real weight) {
#pragma unroll
    for (int j = 0; j < PLANES; ++j) {
      const real value = x[planes[j] + input].get();
      Total& total = totals[j][i];
      if (MODE == SUM) total += value * weight;
      if (MODE == PICK && chosen[j] == int(weight)) total = value;
      if (MODE == GATHER && numbers[planes[j] + input] == int(weight)) total += value;
      // As in Chainer on a GPU, NaN never wins.
      if (MODE == MAXIMUM && (value > total || chosen[j] < 0)) chosen[j] = weight;
      if (MODE == MAXIMUM && value > total) total = value;
    }
  };
  if constexpr (MEMBERS > 1) each_own_tap(tables, ranges, visit);
  else each_tap(tables, ranges, 0, MODE == SUM, visit);
#pragma unroll
  for (int j = 0; j < PLANES; ++j) {
#pragma unroll
    for (int gap = MEMBERS / 2; gap > 0; gap /= 2) {
      Total &own = totals[j][0], other = __shfl_xor_sync(~0u, own, gap);
      const unsigned tap = MODE == SUM ? 0 : __shfl_xor_sync(~0u, chosen[j], gap);
      if (MODE == SUM) own += other;
      else if (other > own || (other == own && tap < unsigned(chosen[j])))
        own = other, chosen[j] = tap;
    }
    if (THREAD % MEMBERS || j >= count) continue;
    PacketOf<RUN> results;
#pragma unroll
    for (int i = 0; i < RUN; ++i) results.set(i, totals[j][i]);
    store(y, place + j * tables.outputs, results);
    if (MODE == MAXIMUM) numbers[place + j * tables.outputs] = max(chosen[j], 0);
  }
}
