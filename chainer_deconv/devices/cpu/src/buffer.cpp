#include "buffer.hpp"

#include <new>
#include <utility>

#include "team.hpp"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr Index capacity = 0, own_capacity = 0;  // Blocks of the exact size show every overrun.
#else
constexpr Index capacity = 62 << 20, own_capacity = 2 << 20;
#endif

class Pages {
 public:
  ~Pages() { operator delete(start_, huge); }

  // Always with the same size. Null if there is no memory.
  char* start(Index bytes) {
    if (start_) return start_;
    start_ = static_cast<char*>(operator new(bytes, huge, std::nothrow));
#ifdef __linux__
    if (start_) madvise(start_, bytes, MADV_HUGEPAGE);
#endif
    return start_;
  }

 private:
  static constexpr std::align_val_t huge{2 << 20};
  char* start_ = nullptr;
};

}  // namespace

struct Region {
  struct alignas(128) Own {
    Pages pages;
    Index call = 0, used = 0;
  };

  Region() { start = shared.start(capacity); }

  Pages shared;
  char* start;
  Index call = 0;
  Own own[Team::most_threads];
};

namespace {

// For calls from several threads at once. Atomic slots, not a lock, which a fork could leave held.
std::atomic<Region*> kept[4];
thread_local Arena* innermost = nullptr;

}  // namespace

Arena::Arena() : outer_(std::exchange(innermost, this)) {
  for (auto& slot : kept)
    if ((region_ = slot.exchange(nullptr))) break;
  if (region_ || (region_ = new (std::nothrow) Region)) ++region_->call;
}

Arena::~Arena() {
  innermost = outer_;
  for (auto& slot : kept)
    if (Region* empty = nullptr; slot.compare_exchange_strong(empty, region_)) return;
  delete region_;
}

Arena* Arena::current() { return innermost; }

void* Arena::take(Index bytes) {
  if (!region_) return nullptr;
  bytes = round_up(bytes, 128) + 128;  // Caches fetch lines in pairs.
  Region::Own& own = region_->own[Team::member()];
  if (own.call != region_->call) own.call = region_->call, own.used = 0;
  if (bytes <= own_capacity - own.used)
    if (char* const start = own.pages.start(own_capacity))
      return start + std::exchange(own.used, own.used + bytes);
  for (Index start = used_; region_->start && bytes <= capacity - start;)
    if (used_.compare_exchange_weak(start, start + bytes)) return region_->start + start;
  return nullptr;
}
