// From a node to the plan of one of its rules. See rules.py and guards.py.
#pragma once

#include "engine/src/plan.hpp"

// What compiled.py hands over.
struct Known {
  Object given;

  KNOWN(FunctionNode);
  KNOWN(Variable);
  KNOWN(VariableNode);
  KNOWN(thread_state);
  KNOWN(guard);
  KNOWN(table);
  KNOWN(plan);
  KNOWN(run);
};

inline const Known* known;  // Never destroyed, since it would outlive Python.

// Python gives a class a higher version whenever it or a base changes. It is 0 if one has none.
inline long long version_of(const Tuple& classes) {
  long long sum = 0;
  for (PyObject* each : classes) {
    auto* const kind = reinterpret_cast<PyTypeObject*>(each);
    if (!kind->tp_version_tag) _PyType_Lookup(kind, NAME(_has_no_such_name));  // That assigns one.
    if (!kind->tp_version_tag) return 0;
    sum += kind->tp_version_tag;
  }
  return sum;
}

inline Object fault_of(const Object& guard) {
  const long long version = version_of(guard.get(NAME(classes)));
  if (version && version == guard.get(NAME(version)).integer()) return guard.get(NAME(fault));
  const Object fault = guard.get(NAME(check))();
  return guard.set(NAME(version), number(version)), fault;
}

inline bool has_own_method(const Object& node) {
  const Object attributes = node.attributes();
  PyObject *name, *value;
  for (Py_ssize_t next = 0; PyDict_Next(attributes, &next, &name, &value);) {
    if (!PyCallable_Check(value)) continue;
    PyObject* const hidden = _PyType_Lookup(Py_TYPE(static_cast<PyObject*>(node)), name);
    if (hidden && hidden != Py_None) return true;
  }
  return false;
}

// The reason why Chainer must run a node that has this rule, or None.
inline Object obstacle(const Object& rule, const Object& node, const Object& owner) {
  if (has_own_method(node) || (owner != node && has_own_method(owner)))
    return Object::own(PyUnicode_FromString("the program has replaced a method of this node"));
  return fault_of(rule.get(NAME(guard)));
}

inline Object owner_of(const Object& rule, const Object& node) {
  const Object source = rule.get(NAME(source));
  return source.is_none() ? node : node.get(source);
}

// The results, or the reason why the rule declines. `check` gives whether it has checked the types:
// once that has passed, it vouches for all calls with the same key.
template <class Check>
Object follow(const Object& rule, const Object& node, const Object& owner, const Tuple& arrays,
              const Object& wanted, const Configuration& configuration, Check check) {
  Key key(rule, configuration);
  std::vector<Object> all(arrays.begin(), arrays.end());
  std::vector<double> numbers;
  for (PyObject* array : arrays) key.add_array(array);
  for (PyObject* name : Tuple(rule.get(NAME(options)))) key.add(owner.get_or_none(name));
  for (PyObject* name : Tuple(rule.get(NAME(numbers))))
    numbers.push_back(key.add_number(owner.get_or_none(name)));
  for (PyObject* name : Tuple(rule.get(NAME(held))))
    if (const Object array = owner.get_or_none(name); array.is_none()) key.add(array);
    else key.add_array(array), all.push_back(array);
  key.add(wanted);
  if (!wanted.is_none())
    for (const Object input : Tuple(node.get(NAME(inputs))))
      key.add(input.get(NAME(shape))), key.add(input.get(NAME(dtype)));

  const auto run = [&] { return known->run(rule, node, arrays, wanted); };
  if (!key.is_valid) return check(), run();
  const auto earlier = cache.find(key);
  const bool is_checked = (earlier && earlier->is_checked) || check();
  const auto entry = earlier && earlier->planned
                         ? earlier
                         : entry_of(key, [&] { return known->plan(rule, node, arrays, wanted); });
  entry->is_checked = is_checked;
  const Object planned = entry->planned;
  if (!planned || planned.is_none()) return run();
  if (!PyTuple_Check(planned)) return planned;
  const auto with_notes = [&](const Tuple& results) {
    const Object attributes = node.attributes();
    const Tuple names = planned.at(1);
    const Py_ssize_t count = results.size() - names.size();
    checked(PyDict_Update(attributes, planned.at(2)));
    for (Py_ssize_t i = 0; i < names.size(); ++i)
      attributes.put(names.at(i), results.at(count + i));
    return Object::own(PyTuple_GetSlice(results, 0, count));
  };
  const Tuple inputs(all.size(), [&](Py_ssize_t i) { return all[i]; });
  return launch_or_run(key, planned.at(0), inputs, std::move(numbers), with_notes, run);
}

inline Object compute(const Object& rule, const Object& node, const Tuple& arrays,
                      const Object& wanted) {
  const Object owner = owner_of(rule, node);
  if (const Object reason = obstacle(rule, node, owner); !reason.is_none()) return reason;
  return follow(rule, node, owner, arrays, wanted, Configuration(), [] { return false; });
}
