// A list of launches, from a draft of drafts.py, and how to run it on arrays.
#pragma once

#include <bitset>

#include "key.hpp"

class Plan {
 public:
  // Each of `made` is a function that allocates an array, or else a Place of arenas.py.
  Plan(const Object& gpu, const Tuple& made, const Object& arena, const Tuple& derived,
       const Tuple& launches, const Tuple& results, Index inputs, const Object& owned)
      : gpu_(gpu),
        arena_(arena),
        owned_(owned),
        made_(made),
        derived_(derived),
        inputs_(inputs),
        reader_(inputs) {
    for (const Object each : launches) add(each.at(0).integer(), each.at(1), each.at(2));
    for (const Object slot : results)
      if (slot.is_none()) results_.push_back({-1, {}});
      else results_.push_back({slot.get(NAME(number)).integer(), slot.get(NAME(views))});
    if (!gpu.is_none()) gpu_index_ = gpu.get(NAME(index)).integer() % 1024;
  }

  static const Plan& in(PyObject* capsule) {
    const void* const plan = PyCapsule_GetPointer(capsule, "plan");
    return plan ? *static_cast<const Plan*>(plan) : throw PythonError();
  }

  // An estimate. A GPU's tables are out of sight.
  Index bytes() const {
    return 1024 + Index(launches_.size()) * (gpu_.is_none() ? 2048 : 4096) + reader_.held_bytes();
  }

  // A thread has a GPU's context only once CuPy has launched something there for it.
  bool is_ready() const { return gpu_.is_none() || with_context()[gpu_index_]; }
  void note_context() const {
    if (!gpu_.is_none() && !launches_.empty()) with_context()[gpu_index_] = true;
  }

  // Empty if it cannot serve this call: for want of memory, or since a kernel refuses.
  Object run(const Tuple& inputs, std::vector<double> numbers, PyObject* self) const {
    if (!context_value(engine->draft).is_none() || (cores_ && cores_ != Team::allowed_cores()))
      return {};
    require(inputs.size() == inputs_, "the number of arrays is wrong");
    Frame frame{{}, std::move(numbers)};
    Object arrays, arena = Py_None;
    const bool has_memory = survives([&] {
      if (!arena_.is_none())
        arena = arena_();  // first, so that a result does not take its old place
      arrays = Tuple(inputs_ + made_.size(), [&](Py_ssize_t i) -> Object {
        const Object each = i < inputs_ ? inputs.begin()[i] : made_.begin()[i - inputs_];
        return i < inputs_ ? each : PyTuple_Check(each) ? Object(Py_None) : each();
      });
    });
    if (!has_memory) return {};
    locate(arrays, arena, frame);
    if (!launch(arrays, arena, frame, self)) return {};
    return Tuple(results_.size(), [&](Py_ssize_t i) {
      if (results_[i].number < 0) return Object(Py_None);
      Object array = arrays.at(results_[i].number);
      for (const Object view : Tuple(results_[i].views)) array = view(array);
      return array;
    });
  }

 private:
  enum Where { core, gpu, library, branch };  // as in drafts.py
  static constexpr int join = -1;

  // Of a GPU's kernel: a value, a number of the call, or a place in one of the arrays.
  struct Argument {
    std::string value;
    Index array = -1, offset = 0, number = -1, number_bytes = 0;
  };

  struct Launch {
    Where where;
    Object function;
    const Binding::Function* kernel = nullptr;
    Call call{};
    std::vector<Value> values;
    std::vector<Argument> arguments;
  };

  struct Output {
    Index number;
    Object views;
  };

  void add(Index where, const Object& function, const Object& arguments) {
    Launch& launch = launches_.emplace_back(Launch{Where(where), function, nullptr, {}, {}, {}});
    if (where == core) {
      const char* const name = PyUnicode_AsUTF8(function);
      launch.kernel = &Binding::all().at(name ? name : throw PythonError());
      launch.call = reader_.read_call(Tuple(arguments), launch.values);
      if (launch.call.threads > 1 && !cores_) cores_ = Team::allowed_cores();
    }
    if (where != gpu) return;
    for (const Object each : Tuple(arguments)) {
      Argument& argument = launch.arguments.emplace_back();
      if (PyBytes_Check(each)) argument.value.assign(PyBytes_AsString(each), PyBytes_Size(each));
      else if (PyLong_Check(each.at(0)))
        argument.array = each.at(0).integer(), argument.offset = each.at(1).integer();
      else
        argument.number = each.at(0).get(NAME(index)).integer(),
        argument.number_bytes = each.at(1).integer();
    }
  }

  static std::bitset<1024>& with_context() {
    thread_local std::bitset<1024> gpus;
    return gpus;
  }

  template <class Work>
  static bool survives(Work work) {
    try {
      return work(), true;
    } catch (const PythonError&) {
      if (!PyErr_ExceptionMatches(engine->failures)) throw;
      return PyErr_Clear(), false;
    }
  }

  char* address(const Object& array) const {
    if (gpu_.is_none()) return reinterpret_cast<HostArray*>(static_cast<PyObject*>(array))->data;
    const std::uintptr_t pointer = array.get(NAME(data)).get(NAME(ptr)).integer();
    return reinterpret_cast<char*>(pointer - pointer % gpu_alignment);
  }

  void locate(const Tuple& arrays, const Object& arena, Frame& frame) const {
    char* const start = arena.is_none() ? nullptr : address(arena);
    frame.addresses.reserve(arrays.size());
    const auto placed = [&](const Object& place) {
      const Index block = place.at(0).integer();
      return (block < 0 ? start : address(arrays.at(block))) + place.at(1).integer();
    };
    for (const Object array : arrays)
      frame.addresses.push_back(array.is_none() ? placed(made_.at(frame.addresses.size() - inputs_))
                                                : address(array));
    for (const Object each : derived_) {
      const Object number = real(frame.numbers.at(each.at(1).integer()));
      frame.numbers.push_back(PyFloat_AsDouble(each.at(0)(number)));
    }
  }

  bool launch(const Object& arrays, const Object& arena, const Frame& frame, PyObject* self) const {
    Object stream;
    if (!gpu_.is_none() && !launches_.empty()) {
      if (const Object kept = gpu_.get(NAME(in_use)); !kept.is_none())
        checked(PyList_Append(kept, self));
      stream = gpu_.get(NAME(current_stream))().get(NAME(ptr));
    }
    const auto enter = [&](const Object& which) {
      if (const Object fork = gpu_.get(NAME(branch)); !fork.is_none()) stream = fork(which);
    };
    for (auto next = launches_.begin(); next != launches_.end();) {
      if (next->where == core) {
        if (!launch_on_core(next, frame)) return false;
      } else if (next->where == gpu) {
        if (!launch_on_gpu(*next++, frame, stream)) return enter(number(join)), false;
      } else if (next->where == branch) {
        enter(next++->function);
      } else {
        const Tuple numbers(frame.numbers.size(),
                            [&](Py_ssize_t i) { return real(frame.numbers[i]); });
        if (!survives([&] { next++->function(arrays, arena, numbers); })) return false;
      }
    }
    return true;
  }

  // All that follow each other, without taking the GIL in between.
  bool launch_on_core(std::vector<Launch>::const_iterator& next, const Frame& frame) const {
    try {
      run_without_gil([&] {
        for (; next != launches_.end() && next->where == core; ++next) {
          Arena workspace;
          (*next->kernel)(next->call, frame, next->values);
        }
      });
    } catch (const std::invalid_argument&) {
      return false;
    } catch (const std::bad_alloc&) {
      return false;
    }
    return true;
  }

  // The function takes a stream, the address of a table of its arguments, and 0.
  bool launch_on_gpu(const Launch& launch, const Frame& frame, const Object& stream) const {
    std::vector<std::uint64_t> cells(launch.arguments.size());
    std::vector<const void*> table;
    for (const Argument& each : launch.arguments) {
      std::uint64_t& cell = cells[table.size()];
      if (each.array >= 0) {
        cell = reinterpret_cast<std::uintptr_t>(frame.addresses.at(each.array)) + each.offset;
      } else if (each.number >= 0) {
        const double wide = frame.numbers.at(each.number);
        const float narrow = wide;
        each.number_bytes == 4 ? std::memcpy(&cell, &narrow, 4) : std::memcpy(&cell, &wide, 8);
      }
      table.push_back(each.value.empty() ? static_cast<const void*>(&cell) : each.value.data());
    }
    try {
      launch.function(stream, Object::own(PyLong_FromVoidPtr(table.data())), number(0));
    } catch (const PythonError&) {
      if (!PyErr_ExceptionMatches(PyExc_RuntimeError)) throw;  // The driver's errors are such.
      return PyErr_Clear(), false;
    }
    return true;
  }

  const Object gpu_, arena_, owned_;
  const Tuple made_, derived_;
  const Index inputs_;
  Reader reader_;
  std::vector<Launch> launches_;
  std::vector<Output> results_;
  int gpu_index_ = 0;
  int cores_ = 0;  // that the process had, if any launch takes several
};

// The entry of a valid key. Many sizes come only once, so the first call gets an empty entry, and
// runs without a plan. `plan` gives a plan, a tuple that starts with one, or anything else.
template <class Planner>
std::shared_ptr<Cache::Entry> entry_of(Key& key, Planner plan) {
  constexpr Index least_bytes = 1024;
  const auto found = cache.find(key);
  if (!found) return cache.add(key, {}, least_bytes);
  if (found->planned) return found;
  const Object planned = plan(), first = PyTuple_Check(planned) ? planned.at(0) : planned;
  const auto entry =
      cache.add(key, planned, PyCapsule_CheckExact(first) ? Plan::in(first).bytes() : least_bytes);
  return entry->is_checked = found->is_checked, entry;
}

// The plan's results, as `wrap` gives them. If it fails, it is dropped, and `run` does the work.
template <class Wrap, class Run>
Object launch_or_run(const Key& key, const Object& capsule, const Tuple& arrays,
                     std::vector<double> numbers, Wrap wrap, Run run) {
  const Plan& plan = Plan::in(capsule);
  if (plan.is_ready()) {
    if (Object results = plan.run(arrays, std::move(numbers), capsule)) return wrap(results);
    cache.drop(key.bytes);
  }
  Object results = run();
  if (PyTuple_Check(results) || PyList_Check(results)) plan.note_context();
  return results;
}
