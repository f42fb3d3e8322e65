// What compiled.py hands over.
#pragma once

#include "object.hpp"

struct Known {
  Object given;

#define KNOWN(name) const Object name = given.get(NAME(name))
  KNOWN(FunctionNode);
  KNOWN(Variable);
  KNOWN(VariableNode);
  KNOWN(host_array);
  KNOWN(gpu_array);
  KNOWN(current_gpu);
  KNOWN(global_configuration);
  KNOWN(local_configuration);
  KNOWN(thread_state);
  KNOWN(configured);
  KNOWN(forced);
  KNOWN(places);
  KNOWN(trace);
  KNOWN(planners);
  KNOWN(plan_forward);
  KNOWN(plan_backward);
  KNOWN(key_of);
#undef KNOWN
};

inline const Known* known;  // Never destroyed, since it would outlive Python.

inline bool is_array(const Object& value) {
  return value.is_a(known->gpu_array) || value.is_a(known->host_array);
}

inline Object context_value(PyObject* variable) {
  PyObject* value;
  checked(PyContextVar_Get(variable, Py_None, &value));
  return Object::own(value);
}

// This thread's `chainer.config`.
class Configuration {
 public:
  Object get(PyObject* name) const {
    Object value = local_.find(name);
    if (!value) value = known->global_configuration.find(name);
    return value ? value : Object(Py_None);
  }

 private:
  const Object local_ = known->local_configuration.get(NAME(__dict__));
};
