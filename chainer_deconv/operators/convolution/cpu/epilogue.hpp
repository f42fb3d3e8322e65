// Applies a job's epilogue to results that have just been stored, while the cache still holds them.
#pragma once

#include <utility>

#include "kernels.hpp"
#include "operators/pointwise/cpu.hpp"

template <class T>
class Epilogue {
 public:
  explicit Epilogue(const Job& job)
      : job_(job), formula_(reinterpret_cast<Formula<T>>(job.epilogue.formula)) {}
  ~Epilogue() { apply(); }
  Epilogue(const Epilogue&) = delete;

  explicit operator bool() const { return formula_; }

  // Each result comes once. Runs that continue each other are done as one.
  void add(char* start, Index count, Index stride) {
    if (!formula_) return;
    if (count == 1) stride = job_.target().item;
    if (start != start_ + count_ * stride_ || stride != stride_ || count_ > longest)
      apply(), start_ = start, stride_ = stride;
    count_ += count;
  }

  // Short runs would not repay a second pass, so the usual formulas are applied on the way.
  void store(const Kernels<T>& kernels, const Lanes<T>& runs, const T* bias) {
    const bool is_plain = runs.item == sizeof(T) && runs.pixel_stride == sizeof(T);
    if (job_.epilogue.slope && is_plain && runs.channels == kernels.lanes)
      return kernels.from_lanes(runs, bias,
                                {job_.to_other() != 0, job_.to_other(), T(*job_.epilogue.slope)});
    kernels.from_lanes(runs, bias, {});
    for (Index i = 0; formula_ && i < runs.channels; ++i)
      add(runs.pixels + i * runs.channel_stride, runs.count, runs.pixel_stride);
  }

 private:
  static constexpr Index longest = 1024;

  void apply() {
    if (!count_) return;
    const Array& target = job_.target();
    Traversal::Runs runs{};
    runs[0] = runs[1] = {start_, target.item, stride_};
    if (char* const other = const_cast<char*>(job_.epilogue.other))
      runs[2] = {other + (start_ - target.data), target.item, stride_};
    formula_(runs, std::exchange(count_, 0), job_.epilogue.number);
  }

  const Job& job_;
  const Formula<T> formula_;
  char* start_ = nullptr;
  Index count_ = 0, stride_ = 0;
};
