#include "buffer.hpp"

#include <new>
#include <utility>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr Index capacity = 0;  // Blocks of the exact size let it see every overrun.
#else
constexpr Index capacity = 62 << 20;
#endif
constexpr std::align_val_t huge_page{2 << 20};

// For calls from several threads at once. Atomic slots, not a lock, which a fork could leave held.
std::atomic<char*> kept[4];
thread_local Arena* innermost = nullptr;

}  // namespace

Arena::Arena() : outer_(std::exchange(innermost, this)) {
  for (auto& slot : kept)
    if ((region_ = slot.exchange(nullptr))) return;
  region_ = static_cast<char*>(operator new(capacity, huge_page, std::nothrow));
#ifdef __linux__
  if (region_) madvise(region_, capacity, MADV_HUGEPAGE);
#endif
}

Arena::~Arena() {
  innermost = outer_;
  for (auto& slot : kept)
    if (char* empty = nullptr; slot.compare_exchange_strong(empty, region_)) return;
  operator delete(region_, huge_page);
}

Arena* Arena::current() { return innermost; }

void* Arena::take(Index bytes) {
  bytes = round_up(bytes, 128) + 128;  // Caches fetch lines in pairs.
  for (Index start = used_; region_ && bytes <= capacity - start;)
    if (used_.compare_exchange_weak(start, start + bytes)) return region_ + start;
  return nullptr;
}
