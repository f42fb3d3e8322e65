// What a method derives from a W that never changes. Python owns the memory, and gives it as zeros.
#pragma once

#include <atomic>

#include "devices/cpu/src/buffer.hpp"
#include "job.hpp"

template <class T>
class Kept {
 public:
  // Calls fill(numbers), unless an earlier call has. No call waits for another, which a fork could
  // make endless: while one fills the memory, others use workspace.
  template <class Fill>
  const T* take(const Job& job, size_t place, Index count, Fill fill) {
    if (place >= job.kept.size()) return fill(own_.reserve(count)), own_.data();
    const auto [start, bytes] = job.kept[place];
    require(header + times(count, sizeof(T)) <= bytes, "the memory for a constant W is too small");
    std::atomic<int>& state = *reinterpret_cast<std::atomic<int>*>(start);
    T* const numbers = reinterpret_cast<T*>(start + header);
    int found = state;
    if (found == empty && state.compare_exchange_strong(found, filling)) {
      try {
        fill(numbers);
      } catch (...) {
        state = empty;
        throw;
      }
      state = found = full;
    }
    return found == full ? numbers : (fill(own_.reserve(count)), own_.data());
  }

 private:
  enum { empty, filling, full };
  static constexpr Index header = 64;
  Buffer<T> own_;
};
