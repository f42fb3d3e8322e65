#include "team.hpp"

#include <cfenv>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#ifndef _WIN32
#include <pthread.h>
#include <sched.h>
#endif

namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Waking a thread takes longer than a small layer, and a model's next layer comes within this time.
constexpr auto stay_awake = 1ms;
constexpr auto poll_interval = 100ms;

struct Abandoned : std::exception {};  // by one member, since another has failed

thread_local Polling* polling = nullptr;
thread_local Pool* joined = nullptr;  // by this thread, as a helper or as the caller
thread_local int own_member = 0;

// A short wait. After it, the core is offered to other threads. Doing so without a pause would slow
// the core's other hardware thread, which may be running Python.
template <class Condition>
bool comes_soon(Condition is_met) {
  for (int spins = 0; spins < 256; ++spins) {
    if (is_met()) return true;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  std::this_thread::yield();
  return is_met();
}

// Each thread has its own way to round, and to treat subnormal numbers.
#if defined(__x86_64__)
std::uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(std::uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
std::uint64_t float_mode() {
  std::uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
std::uint64_t float_mode() { return std::fegetround(); }
void set_float_mode(std::uint64_t mode) { std::fesetround(mode); }
#endif

}  // namespace

class Pool {
 public:
  // Never destroyed, since its threads outlive static destructors.
  static Pool& instance() {
    static Pool* pool = [] {
#ifndef _WIN32
      // A forked child has none of the threads, and maybe a lock that nobody will release.
      pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
#endif
      return new Pool;
    }();
    return *pool;
  }

  // Returns the team's size, which is smaller if the system has no more threads to give.
  int borrow(int threads) {
    std::unique_lock<std::timed_mutex> lent(lent_, std::try_to_lock);
    while (!lent && !lent.try_lock_for(poll_interval)) Team::check_interruption();
    try {
      helpers_.reserve(Team::most_threads);
      while (int(helpers_.size()) + 1 < threads) start_helper();
    } catch (const std::system_error&) {
    }
    follow_affinity();
    lent.release();
    joined = this;
    return size_ = last_size_ = std::min<int>(threads, helpers_.size() + 1);
  }

  void give_back() {
    joined = nullptr;
    size_ = 0;
    lent_.unlock();
  }

  void run(Index items, const std::function<void(Index, int)>& task) {
    task_ = &task, mode_ = float_mode();
    for (int member = 0; member < size_; ++member) {
      shares_[member].next.store(items * member / size_, std::memory_order_relaxed);
      shares_[member].stop = items * (member + 1) / size_;
    }
    open_to_ = int(size_);
    ++round_;
    if (has_sleepers()) {
      {
        std::lock_guard<std::mutex> lock(state_);
      }
      wake_.notify_one();  // Each takes microseconds to wake, so that one wakes the others.
    }
    work(0);
    open_to_ = 0;  // A helper that is late to wake finds the round closed, so nobody waits for it.
    for (int member = 1; member < size_; ++member)
      while (!comes_soon([&] { return !helping_[member].is_busy; }))
        guarded(Team::check_interruption);
    if (!has_failed) return;
    has_failed = false;
    std::rethrow_exception(std::exchange(error_, nullptr));
  }

  alignas(128) std::atomic<bool> has_failed{false};

 private:
  // Caches fetch lines in pairs.
  struct alignas(128) Share {
    std::atomic<Index> next;
    Index stop;
  };

  struct alignas(128) Helping {
    std::atomic<bool> is_busy{false};
  };

  bool has_sleepers() const { return asleep_ & (~std::uint64_t(0) >> (64 - last_size_)); }

  void start_helper() {
    helpers_.emplace_back(&Pool::help, this, int(helpers_.size()) + 1);
#ifdef __linux__
    pthread_setname_np(helpers_.back().native_handle(), "chainer-deconv");
#endif
  }

  void help(int member) {
    joined = this, own_member = member;
    Clock::time_point bedtime = Clock::now();
    for (Index seen = 0;;) {
      const auto has_begun = [&] { return round_ != seen; };
      while (!comes_soon(has_begun)) {
        if (member < size_ || Clock::now() < bedtime) continue;
        std::unique_lock<std::mutex> lock(state_);
        asleep_ |= std::uint64_t(1) << member;
        wake_.wait(lock, has_begun);
        asleep_ &= ~(std::uint64_t(1) << member);
        lock.unlock();
        if (has_sleepers()) wake_.notify_all();
      }
      seen = round_;
      helping_[member].is_busy = true;
      if (member < open_to_) set_float_mode(mode_), work(member);
      helping_[member].is_busy.store(false, std::memory_order_release);
      if (member < last_size_) bedtime = Clock::now() + stay_awake;
    }
  }

  void work(int member) {
    const int size = size_;
    guarded([&] {
      for (int other = 0; other < size; ++other) {
        Share& share = shares_[(member + other) % size];
        for (Index item; share.next < share.stop && (item = share.next++) < share.stop;) {
          Team::check_interruption();
          (*task_)(item, member);
        }
      }
    });
  }

  template <class Work>
  void guarded(Work work) {
    try {
      work();
    } catch (const Abandoned&) {
    } catch (...) {
      std::lock_guard<std::mutex> lock(state_);
      if (!has_failed.exchange(true)) error_ = std::current_exception();
    }
  }

  // Helpers may run wherever the caller may, also if that has changed since they started.
  void follow_affinity() {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    if (CPU_EQUAL(&allowed, &affinity_)) return;
    for (std::thread& helper : helpers_)
      pthread_setaffinity_np(helper.native_handle(), sizeof allowed, &allowed);
    affinity_ = allowed;
#endif
  }

#ifdef __linux__
  cpu_set_t affinity_{};
#endif
  alignas(128) std::timed_mutex lent_;
  std::mutex state_;
  std::condition_variable wake_;
  std::vector<std::thread> helpers_;
  std::exception_ptr error_;
  Share shares_[Team::most_threads];
  Helping helping_[Team::most_threads];
  // All that a helper needs to start comes in one cache line.
  alignas(128) std::atomic<Index> round_{0};
  std::atomic<int> size_{0}, last_size_{0};
  std::atomic<int> open_to_{0};  // members
  const std::function<void(Index, int)>* task_ = nullptr;
  std::uint64_t mode_ = 0;                // the caller's
  std::atomic<std::uint64_t> asleep_{0};  // a bit for each member
};

// A signal's handler may make a call of its own while the pool is lent to its thread.
Team::Team(int threads) {
  if (threads > 1 && !joined) {
    size_ = Pool::instance().borrow(threads);
    pool_ = joined;
  }
}

Team::~Team() {
  if (pool_) pool_->give_back();
}

void Team::run(Index items, const std::function<void(Index, int)>& task) {
  if (size_ > 1 && items > 1) return pool_->run(items, task);
  for (Index item = 0; item < items; ++item) check_interruption(), task(item, 0);
}

int Team::member() { return own_member; }

int Team::allowed_cores() {
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0)
    return CPU_COUNT(&allowed);
#endif
  return 1;
}

void Team::check_interruption() {
  if (joined && joined->has_failed.load(std::memory_order_relaxed)) throw Abandoned();
  if (polling) polling->poll_if_due();
}

Polling::Polling(std::function<void()> poll)
    : poll_(poll), due_(Clock::now() + poll_interval), outer_(std::exchange(polling, this)) {}

Polling::~Polling() { polling = outer_; }

void Polling::poll_if_due() {
  if (Clock::now() < due_) return;
  poll_();
  due_ = Clock::now() + poll_interval;
}
