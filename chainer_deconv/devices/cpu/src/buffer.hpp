// Workspace. It is kept between calls, since fresh pages cost more than a small layer.
#pragma once

#include <atomic>

#include "index.hpp"

// While this lives, the buffers that its thread makes take their memory from one kept region, one
// after another. Nothing returns to the region before the call ends. Each member of a team first
// fills a block of its own, which its core's cache still holds from the call before.
class Arena {
 public:
  Arena();
  ~Arena();
  Arena(const Arena&) = delete;

  static Arena* current();

  // Any thread may call it. Null if there is no room.
  void* take(Index bytes);

 private:
  Arena* const outer_;
  struct Region* region_ = nullptr;
  std::atomic<Index> used_{0};
};

// Uninitialised numbers, aligned to a cache line. Growing loses them.
template <class T>
class Buffer {
 public:
  // One that is made for each item of a call must not use up the arena.
  explicit Buffer(Arena* arena) : arena_(arena) {}
  Buffer() : Buffer(Arena::current()) {}

  T* reserve(Index count) {
    const Index bytes = times(count, sizeof(T));
    if (data_ && bytes <= bytes_) return data();
    own_.reset(), bytes_ = 0;
    if (!(data_ = arena_ ? arena_->take(bytes) : nullptr)) {
      own_.reset(new char[bytes + 63]);
      data_ = reinterpret_cast<void*>((reinterpret_cast<std::uintptr_t>(own_.get()) + 63) & ~63);
    }
    bytes_ = bytes;
    return data();
  }

  T* zeros(Index count) {
    return static_cast<T*>(std::memset(reserve(count), 0, count * sizeof(T)));
  }

  T* data() const { return static_cast<T*>(data_); }

 private:
  Arena* arena_;
  std::unique_ptr<char[]> own_;
  void* data_ = nullptr;
  Index bytes_ = 0;
};
