// Whether all of a result is finite. Each thread checks its parts while its cache still holds them.
#pragma once

#include <atomic>
#include <limits>

#include "devices/cpu/src/index.hpp"

class Finiteness {
 public:
  // An exponent of all ones carries into the sign's place.
  template <class T>
  void check(const T* numbers, Index count, Index rows = 1, Index pitch = 0) {
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    constexpr Bits sign = Bits(1) << (8 * sizeof(T) - 1);
    constexpr Bits unit = Bits(1) << (std::numeric_limits<T>::digits - 1);
    Bits found = 0;
    for (Index row = 0; row < rows; ++row)
      for (Index i = 0; i < count; ++i) {
        Bits bits;
        std::memcpy(&bits, numbers + row * pitch + i, sizeof bits);
        found |= (bits & ~sign) + unit;
      }
    if (found & sign) holds_ = false;
  }

  bool holds() const { return holds_; }

 private:
  std::atomic<bool> holds_{true};
};
