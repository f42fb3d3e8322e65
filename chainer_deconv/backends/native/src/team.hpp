// Threads for one job, borrowed from a pool that sleeps between jobs.
#pragma once

#include <functional>

#include "job.hpp"

class Team {
 public:
  // Waits for any other team of several threads to finish: they would share the same cores.
  explicit Team(int threads);
  ~Team();
  Team(const Team&) = delete;

  int size() const { return size_; }

  // Calls task(item, member) for every item, with member < size(). Rethrows what a task throws.
  void run(Index items, const std::function<void(Index, int)>& task);

 private:
  class Pool* pool_ = nullptr;
  int size_;
};
