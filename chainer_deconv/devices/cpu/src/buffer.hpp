// Workspace. A little is kept between jobs, since fresh pages cost more than a small layer.
#pragma once

#include <atomic>

#include "index.hpp"

class Block {
 public:
  // A kept block of the next power of two, or a new one.
  static std::unique_ptr<Block> take(Index bytes) {
    for (auto& slot : kept(bytes))
      if (Block* block = slot.exchange(nullptr)) {
        kept_bytes_ -= block->bytes_;
        return std::unique_ptr<Block>(block);
      }
    return std::unique_ptr<Block>(
        new Block(is_keepable(bytes) ? smallest << size_class(bytes) : bytes));
  }

  static void keep(std::unique_ptr<Block> block) {
    if (!block || kept_bytes_ + block->bytes_ > most_kept) return;
    const Index bytes = block->bytes_;
    for (auto& slot : kept(bytes))
      if (Block* empty = nullptr; slot.compare_exchange_strong(empty, block.get())) {
        block.release();
        kept_bytes_ += bytes;
        return;
      }
  }

  Index bytes() const { return bytes_; }

  // Aligned to a cache line.
  void* data() const {
    return reinterpret_cast<void*>((reinterpret_cast<std::uintptr_t>(memory_.get()) + 63) & ~63);
  }

 private:
#ifdef __SANITIZE_ADDRESS__
  static constexpr Index most_kept = 0;  // Blocks of the exact size let it see every overrun.
#else
  static constexpr Index most_kept = 48 << 20;
#endif
  static constexpr Index smallest = 32 << 10, classes = 9, slots = 96;

  // Atomic slots, not a lock, which a fork could leave held.
  struct Slots {
    std::atomic<Block*>*first, *last;
    std::atomic<Block*>* begin() const { return first; }
    std::atomic<Block*>* end() const { return last; }
  };

  explicit Block(Index bytes) : memory_(new char[bytes + 63]), bytes_(bytes) {}

  static bool is_keepable(Index bytes) {
    return most_kept && bytes > smallest / 2 && bytes <= smallest << (classes - 1);
  }

  static int size_class(Index bytes) {
    return bytes <= smallest ? 0 : 1 + size_class(ceil_div(bytes, 2));
  }

  static Slots kept(Index bytes) {
    if (!is_keepable(bytes)) return {};
    return {slots_[size_class(bytes)], slots_[size_class(bytes)] + slots};
  }

  static inline std::atomic<Block*> slots_[classes][slots];
  static inline std::atomic<Index> kept_bytes_;
  std::unique_ptr<char[]> memory_;
  Index bytes_;
};

// Uninitialised numbers. Growing loses them.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&&) = default;
  ~Buffer() { Block::keep(std::move(block_)); }

  T* reserve(Index count) {
    const Index bytes = times(count, sizeof(T));
    if (!block_ || bytes > block_->bytes()) {
      Block::keep(std::move(block_));
      block_ = Block::take(bytes);
    }
    return data();
  }

  T* zeros(Index count) {
    return static_cast<T*>(std::memset(reserve(count), 0, count * sizeof(T)));
  }

  T* data() const { return static_cast<T*>(block_->data()); }

 private:
  std::unique_ptr<Block> block_;
};
