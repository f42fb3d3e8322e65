// Workspace. Some is kept between jobs, since fresh pages cost more than a small layer.
#pragma once

#include <atomic>

#include "index.hpp"

class Block {
 public:
  // A kept block that is not much too large, or a new one, for which kept ones make room.
  static std::unique_ptr<Block> take(Index bytes) {
    const int first = size_class(bytes);
    for (int own = first; own < std::min(first + 3, classes); ++own)
      if (auto block = take_kept(own)) return block;
    if (first < classes) bytes = class_bytes(first);
    for (int own = classes - 1; own >= 0 && bytes >= smallest; --own)
      while (all_bytes_ + bytes > most_kept && take_kept(own)) continue;
    return std::unique_ptr<Block>(new Block(bytes));
  }

  static void keep(std::unique_ptr<Block> block) {
    if (!block || all_bytes_ > most_kept || size_class(block->bytes_) == classes) return;
    for (auto& slot : slots_[size_class(block->bytes_)])
      if (Block* empty = nullptr; !slot && slot.compare_exchange_strong(empty, block.get())) {
        block.release();
        return;
      }
  }

  ~Block() { all_bytes_ -= bytes_; }

  Index bytes() const { return bytes_; }

  // Aligned to a cache line.
  void* data() const {
    return reinterpret_cast<void*>((reinterpret_cast<std::uintptr_t>(memory_.get()) + 63) & ~63);
  }

 private:
#ifdef __SANITIZE_ADDRESS__
  static constexpr Index most_kept = 0;  // Blocks of the exact size let it see every overrun.
#else
  static constexpr Index most_kept = 64 << 20;
#endif
  static constexpr Index smallest = 32 << 10;
  static constexpr int classes = 19, slots = 64;

  explicit Block(Index bytes) : memory_(new char[bytes + 63]), bytes_(bytes) {
    all_bytes_ += bytes;
  }

  static Index class_bytes(int own) { return smallest / 2 * (2 + own % 2) << own / 2; }

  // `classes` for a size that is not kept.
  static int size_class(Index bytes) {
    int own = most_kept && bytes > smallest / 2 ? 0 : classes;
    while (own < classes && class_bytes(own) < bytes) ++own;
    return own;
  }

  static std::unique_ptr<Block> take_kept(int own) {
    for (auto& slot : slots_[own])
      if (Block* block = slot ? slot.exchange(nullptr) : nullptr)
        return std::unique_ptr<Block>(block);
    return nullptr;
  }

  // Atomic slots, not a lock, which a fork could leave held.
  static inline std::atomic<Block*> slots_[classes][slots];
  static inline std::atomic<Index> all_bytes_;  // kept or in use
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
