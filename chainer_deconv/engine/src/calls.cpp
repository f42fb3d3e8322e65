// From a call to its plan, and on to its kernels. See plans.py.

#include "plan.hpp"

namespace {

Object bind_engine(const Object& given) { return engine = new Engine{given}, Py_None; }

Object make_plan(const Object& gpu, const Tuple& made, const Object& arena, const Tuple& derived,
                 const Tuple& launches, const Tuple& results, const Object& inputs,
                 const Object& owned) {
  try {
    auto* plan = new Plan(gpu, made, arena, derived, launches, results, inputs.integer(), owned);
    return Object::own(PyCapsule_New(plan, "plan", [](PyObject* own) { delete &Plan::in(own); }));
  } catch (const std::invalid_argument&) {  // Run by itself, the kernel says what is wrong.
    return Py_None;
  }
}

Object call(const Object& compute, const Object& options, const Tuple& arrays) {
  Key key(compute, Configuration());
  key.add(options);
  for (PyObject* array : arrays) key.add_array(array);
  const auto run = [&] { return engine->run(compute, options, arrays); };
  if (!key.is_valid) return run();
  const auto entry = entry_of(key, [&] { return engine->plan(compute, options, arrays); });
  if (!entry->planned || entry->planned.is_none()) return run();
  return launch_or_run(
      key, entry->planned, arrays, {}, [](Object results) { return results; }, run);
}

// For a function that keeps its own plans. None if no plan can serve these arrays.
Object key_of(const Tuple& arrays) {
  Key key(Py_None, Configuration());
  for (PyObject* array : arrays) key.add_array(array);
  if (!key.is_valid) return Py_None;
  return Object::own(PyBytes_FromStringAndSize(key.bytes.data(), key.bytes.size()));
}

// None if the plan has failed, and is of no more use.
Object launch(const Object& capsule, const Tuple& arrays, const Object& compute) {
  const Plan& plan = Plan::in(capsule);
  if (plan.is_ready()) {
    const Object results = plan.run(arrays, {}, capsule);
    return results ? results : Object(Py_None);
  }
  const Object results = compute();
  return plan.note_context(), results;
}

Object forget() { return cache.clear(), Py_None; }

Object count_plans() { return number(cache.size()); }

const bool exported[] = {export_as<bind_engine>("bind_engine"),
                         export_as<make_plan>("make_plan"),
                         export_as<call>("call"),
                         export_as<key_of>("key_of"),
                         export_as<launch>("launch"),
                         export_as<forget>("forget"),
                         export_as<count_plans>("count_plans")};

}  // namespace
