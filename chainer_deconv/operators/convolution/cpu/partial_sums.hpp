// Copies of a filter gradient, each summed over its own part of the data. The schedule fixes their
// number, so that the order of the additions does not depend on the threads.
#pragma once

#include "devices/cpu/src/buffer.hpp"
#include "devices/cpu/src/team.hpp"
#include "job.hpp"

template <class T>
class PartialSums {
 public:
  PartialSums(const Job& job, Index parts)
      : result_(reinterpret_cast<T*>(job.W)),
        parts_(parts),
        size_(job.groups * job.coarse.channels * job.fine.channels * job.taps) {
    others_.reserve(times(parts - 1, size_));
  }

  T* operator[](Index part) const { return part ? others_.data() + (part - 1) * size_ : result_; }

  void add_up(Team& team) const {
    const Index piece = std::clamp<Index>(round_up(size_ / team.size() / 2, 64), 64, 4096);
    team.run(parts_ > 1 ? ceil_div(size_, piece) : 0, [&](Index item, int) {
      const Index stop = std::min((item + 1) * piece, size_);
      for (Index part = 1; part < parts_; ++part) {
        const T* const sums = (*this)[part];
        for (Index i = item * piece; i < stop; ++i) result_[i] += sums[i];
      }
    });
  }

 private:
  T* const result_;
  const Index parts_, size_;
  Buffer<T> others_;
};
