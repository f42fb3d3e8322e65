// Play a tape of devices/cuda/tapes.py, in place of the runner that it was traced from.
#pragma once

#include <bitset>
#include <cstdint>
#include <string>
#include <vector>

#include "known.hpp"

class Tape {
 public:
  // From a Replay of runners.py.
  explicit Tape(const Object& replay) : replay_(replay) {
    for (const Object launch : Tuple(tape_.get(NAME(launches)))) {
      launches_.push_back({launch.at(0), {}});
      for (const Object each : Tuple(launch.at(1)))
        launches_.back().arguments.push_back(
            PyBytes_Check(each)
                ? Argument{{PyBytes_AsString(each), std::size_t(PyBytes_Size(each))}}
                : Argument{{}, each.at(0).integer(), each.at(1).integer()});
    }
  }

  // A thread has a GPU's context only once CuPy has launched something there for it.
  void note_context() const { with_context()[gpu_] = true; }

  // Empty if the runner itself must run.
  Object play(const Object& node, const Tuple& arrays) const {
    if (!with_context()[gpu_] || !context_value(known->trace).is_none()) return {};
    std::vector<std::uint64_t> addresses;
    addresses.reserve(16);
    for (PyObject* array : arrays) addresses.push_back(address(array));
    for (PyObject* name : read_) addresses.push_back(address(node.get(name)));
    for (const std::uint64_t each : addresses)
      if (each % alignment) return {};
    try {
      const Tuple made(specs_.size(), [&](Py_ssize_t i) {
        const Object spec = specs_.at(i);
        return known->gpu_array(spec.at(0), spec.at(1));
      });
      const Object workspace = workspace_bytes_.is_true() ? allocate_(workspace_bytes_) : Object();
      for (PyObject* array : made) addresses.push_back(address(array));
      if (workspace) addresses.push_back(workspace.get(NAME(ptr)).integer());
      launch(addresses);
      return hand_out(node, made);
    } catch (const PythonError&) {
      if (!PyErr_ExceptionMatches(PyExc_MemoryError)) throw;
      PyErr_Clear();
      return {};
    }
  }

 private:
  static constexpr int alignment = 16;

  // A value, or else a place in one of the arrays.
  struct Argument {
    std::string value;
    long long array = 0, offset = 0;
  };

  struct Launch {
    Object function;
    std::vector<Argument> arguments;
  };

  static std::bitset<1024>& with_context() {
    thread_local std::bitset<1024> gpus;
    return gpus;
  }

  static std::uint64_t address(const Object& array) {
    return array.get(NAME(data)).get(NAME(ptr)).integer();
  }

  void launch(const std::vector<std::uint64_t>& addresses) const {
    if (const Object plans = device_.get(NAME(plans_in_use)); !plans.is_none())
      checked(PyList_Append(plans, tape_));
    const Object stream = current_stream_().get(NAME(ptr));
    std::vector<std::uint64_t> places;
    std::vector<const void*> table;
    for (const auto& [function, arguments] : launches_) {
      places.resize(arguments.size()), table.resize(arguments.size());
      for (std::size_t i = 0; i < arguments.size(); ++i) {
        const auto& [value, array, offset] = arguments[i];
        if (value.empty()) places[i] = addresses.at(array) + offset, table[i] = &places[i];
        else table[i] = value.data();
      }
      function(stream, Object::own(PyLong_FromVoidPtr(table.data())), number(0));
    }
  }

  Tuple hand_out(const Object& node, const Tuple& made) const {
    const Object attributes = node.attributes();
    checked(PyDict_Update(attributes, constants_));
    for (Py_ssize_t i = 0; i < written_.size(); ++i) attributes.put(written_.at(i), made.at(i));
    return Tuple(results_.size(), [&](Py_ssize_t i) {
      const Object number = results_.at(i);
      return number.is_none() ? number : made.at(number.integer());
    });
  }

  const Object replay_, tape_ = replay_.get(NAME(tape)), constants_ = replay_.get(NAME(constants));
  const Tuple read_ = replay_.get(NAME(read)), written_ = replay_.get(NAME(written));
  const Tuple results_ = replay_.get(NAME(results)), specs_ = tape_.get(NAME(specs));
  const Object workspace_bytes_ = tape_.get(NAME(workspace_bytes));
  const Object device_ = tape_.get(NAME(device)), cuda_ = device_.get(NAME(xp)).get(NAME(cuda));
  const Object allocate_ = cuda_.get(NAME(alloc));
  const Object current_stream_ = cuda_.get(NAME(get_current_stream));
  const int gpu_ = device_.get(NAME(index)).integer() % 1024;
  std::vector<Launch> launches_;
};
