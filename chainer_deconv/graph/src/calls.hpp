// Remember the runner for each key, so that a like call goes straight to it.
#pragma once

#include <memory>
#include <unordered_map>

#include "key.hpp"
#include "tape.hpp"

// Python may run at any step here, so whoever uses a call or a tape shares in it.
struct Call {
  Object runner;  // of runners.py
  std::vector<Object> pinned;
  std::shared_ptr<const Tape> tape;

  Object run(const Object& node, const Tuple& arrays) {
    if (const auto own = tape)
      if (Object results = own->play(node, arrays)) return results;
    const Object results = runner(node, arrays);
    if (!tape)
      if (const Object replay = runner.get(NAME(replay)); !replay.is_none())
        std::make_shared<const Tape>(replay).swap(tape);
    if (tape) tape->note_context();
    return results;
  }
};

using Calls = std::unordered_map<std::string, std::shared_ptr<Call>>;
inline Calls& calls = *new Calls;  // Never destroyed, since it would outlive Python.
constexpr std::size_t most_calls = 8192;

inline void forget() { Calls().swap(calls); }

// plan() gives a runner, or None, and then this gives null.
template <class Plan>
std::shared_ptr<Call> find_call(Key& key, Plan plan) {
  if (const auto found = calls.find(key.bytes); key.is_valid && found != calls.end())
    return found->second;
  const Object runner = plan();
  if (runner.is_none()) return nullptr;
  const auto call = std::make_shared<Call>(Call{runner, std::move(key.pinned), nullptr});
  if (calls.size() >= most_calls) forget();
  if (key.is_valid) calls.emplace(key.bytes, call);
  return call;
}
