#include "team.hpp"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

class Pool {
 public:
  // Never destroyed, since its threads outlive static destructors.
  static Pool& instance() {
    static Pool* pool = [] {
      // A forked child has none of the threads, and maybe a lock that nobody will release.
      pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
      return new Pool;
    }();
    return *pool;
  }

  // Returns how many helpers there are, which is fewer if the system has no more threads to give.
  int borrow(int helpers) {
    std::unique_lock<std::mutex> lent(lent_);
    try {
      while (int(helpers_.size()) < helpers) helpers_.push_back(start_helper());
    } catch (const std::system_error&) {
    }
    follow_affinity();
    lent.release();
    wanted_ = std::min<int>(helpers, helpers_.size());
    return wanted_;
  }

  void give_back() {
    wanted_ = 0;
    lent_.unlock();
  }

  void run(Index items, const std::function<void(Index, int)>& task) {
    {
      std::lock_guard<std::mutex> lock(state_);
      task_ = &task, items_ = items, next_ = 0, open_ = true;
      ++round_;
    }
    wake_.notify_all();
    work(0);
    {
      // A helper that is late to wake finds the round closed, so nobody waits for it.
      std::lock_guard<std::mutex> lock(state_);
      open_ = false;
    }
    while (busy_ > 0) std::this_thread::yield();
    if (std::exception_ptr error = error_) {
      error_ = nullptr;
      std::rethrow_exception(error);
    }
  }

 private:
  pthread_t start_helper() {
    std::thread thread(&Pool::help, this, int(helpers_.size()) + 1);
    const pthread_t handle = thread.native_handle();
#ifdef __linux__
    pthread_setname_np(handle, "chainer-deconv");
#endif
    thread.detach();
    return handle;
  }

  void help(int member) {
    for (Index seen = 0;;) {
      // Stay awake between the rounds of one job, and only then.
      while (round_ == seen && member <= wanted_) std::this_thread::yield();
      std::unique_lock<std::mutex> lock(state_);
      wake_.wait(lock, [&] { return round_ != seen; });
      seen = round_;
      if (!open_ || member > wanted_) continue;
      ++busy_;
      lock.unlock();
      work(member);
      --busy_;
    }
  }

  void work(int member) {
    try {
      for (Index item; (item = next_++) < items_;) (*task_)(item, member);
    } catch (...) {
      std::lock_guard<std::mutex> lock(state_);
      error_ = std::current_exception();
      next_ = items_;
    }
  }

  // Helpers may run wherever the caller may, also if that has changed since they started.
  void follow_affinity() {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    if (CPU_EQUAL(&allowed, &affinity_)) return;
    for (pthread_t helper : helpers_) pthread_setaffinity_np(helper, sizeof allowed, &allowed);
    affinity_ = allowed;
#endif
  }

#ifdef __linux__
  cpu_set_t affinity_{};
#endif
  std::mutex lent_, state_;
  std::condition_variable wake_;
  std::vector<pthread_t> helpers_;
  std::atomic<int> wanted_{0}, busy_{0};
  std::atomic<Index> round_{0}, next_{0};
  const std::function<void(Index, int)>* task_ = nullptr;
  Index items_ = 0;
  bool open_ = false;
  std::exception_ptr error_;
};

Team::Team(int threads) : size_(1) {
  if (threads > 1) {
    pool_ = &Pool::instance();
    size_ += pool_->borrow(threads - 1);
  }
}

Team::~Team() {
  if (pool_) pool_->give_back();
}

void Team::run(Index items, const std::function<void(Index, int)>& task) {
  if (size_ > 1 && items > 1) return pool_->run(items, task);
  for (Index item = 0; item < items; ++item) task(item, 0);
}
