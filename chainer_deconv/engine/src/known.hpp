// What plans.py hands over, and the facts of arrays and settings.
#pragma once

#include "devices/cpu/src/python.hpp"

#define KNOWN(name) const Object name = given.get(NAME(name))

struct Engine {
  Object given;

  KNOWN(host_array);
  KNOWN(host_number);
  KNOWN(dtype);
  KNOWN(configured);
  KNOWN(forced);
  KNOWN(places);
  KNOWN(draft);
  KNOWN(failures);
  KNOWN(plan);
  KNOWN(run);
};

inline const Engine* engine;  // Never destroyed, since it would outlive Python.

// The start of NumPy's array, which is the same in all its versions.
struct HostArray {
  PyObject head;
  char* data;
  int ndim;
  Py_ssize_t *shape, *strides;
  PyObject *base, *dtype;
  int flags;

  static constexpr int aligned = 0x100;

  // Null for anything else, subclasses included.
  static const HostArray* of(PyObject* value) {
    const bool is_one = reinterpret_cast<PyObject*>(Py_TYPE(value)) == engine->host_array;
    return is_one ? reinterpret_cast<const HostArray*>(value) : nullptr;
  }
};

// An attribute of a module that the program may have imported. Until then, it is empty.
inline Object imported(PyObject* module, PyObject* name) {
  const Object found = PyDict_GetItem(PyImport_GetModuleDict(), module);
  return found && PyModule_Check(found) ? found.attributes().find(name) : Object();
}

inline bool is_gpu_array(PyObject* value) {
  static PyObject* kind;
  if (!kind) kind = imported(NAME(cupy), NAME(ndarray)).release();
  return reinterpret_cast<PyObject*>(Py_TYPE(value)) == kind;
}

inline long long current_gpu() {
  static PyObject* function;
  if (!function)
    function = imported(NAME(cupy), NAME(cuda)).get(NAME(runtime)).get(NAME(getDevice)).release();
  return Object(function)().integer();
}

inline Object context_value(PyObject* variable) {
  PyObject* value;
  checked(PyContextVar_Get(variable, Py_None, &value));
  return Object::own(value);
}

// This thread's `chainer.config`. Without Chainer, all is None.
class Configuration {
 public:
  Configuration() {
    static PyObject *local, *global;
    if (!local)
      if (const Object config = imported(NAME(chainer), NAME(config))) {
        global = config.get(NAME(_global)).attributes().release();
        local = config.get(NAME(_local)).release();
      }
    if (local) local_ = Object(local).get(NAME(__dict__)), global_ = global;
  }

  Object get(PyObject* name) const {
    Object value = local_ ? local_.find(name) : Object();
    if (local_ && !value) value = global_.find(name);
    return value ? value : Object(Py_None);
  }

 private:
  Object local_, global_;
};
