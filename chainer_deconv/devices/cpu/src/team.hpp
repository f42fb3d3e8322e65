// Threads for one call, borrowed from a pool.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>

#include "index.hpp"

class Team {
 public:
  static constexpr int most_threads = 64;

  // Waits for any other team of several threads to finish: they would share the same cores.
  explicit Team(int threads);
  ~Team();
  Team(const Team&) = delete;

  int size() const { return size_; }

  // Calls task(item, member) for every item, with member < size(). Rethrows what a task throws.
  // A member starts on its own share of consecutive items, and then helps the others.
  void run(Index items, const std::function<void(Index, int)>& task);

  // The calling thread's number in every team that it joins. A team's caller has 0.
  static int member();

  // Those of the calling thread's affinity, or 1 where the system does not say.
  static int allowed_cores();

  // Throws if the call should end. It is checked between items, and a long item checks it too.
  static void check_interruption();

 private:
  class Pool* pool_ = nullptr;
  int size_ = 1;
};

// While this lives, its thread calls `poll` ten times a second during a team's work. It may throw.
class Polling {
 public:
  explicit Polling(std::function<void()> poll);
  ~Polling();
  void poll_if_due();

 private:
  std::function<void()> poll_;
  std::chrono::steady_clock::time_point due_;
  Polling* outer_;
};
