// All that a plan may depend on, as bytes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "known.hpp"

class Key {
 public:
  std::string bytes;
  std::vector<Object> pinned;  // Those that count by their addresses must stay alive.
  bool is_valid = true;

  // It starts with the settings.
  explicit Key(const Configuration& configuration) {
    bytes.reserve(768), pinned.reserve(12);
    for (PyObject* name : Tuple(known->configured)) add(configuration.get(name));
    for (PyObject* variable : Tuple(known->forced)) add(context_value(variable));
    for (const Object place : Tuple(known->places)) add(place.at(0).find(place.at(1)));
  }

  void pin(const Object& object) {
    append('p', static_cast<PyObject*>(object));
    pinned.push_back(object);
  }

  void add(const Object& value) {
    PyObject* const raw = value;
    if (bytes.size() > most_bytes) is_valid = false;  // That also ends a cycle.
    if (!is_valid) return;
    if (!raw || raw == Py_None) bytes += 'n';
    else if (PyBool_Check(raw)) bytes += raw == Py_True ? 'y' : 'z';
    else if (PyLong_CheckExact(raw)) add_integer(raw);
    else if (PyFloat_CheckExact(raw)) append('f', PyFloat_AS_DOUBLE(raw));
    else if (PyUnicode_CheckExact(raw) && PyUnicode_IS_COMPACT_ASCII(raw))
      add_text('s', PyUnicode_DATA(raw), PyUnicode_GET_LENGTH(raw));
    else if (PyBytes_CheckExact(raw)) add_text('b', PyBytes_AS_STRING(raw), PyBytes_GET_SIZE(raw));
    else if (PyTuple_CheckExact(raw)) add_items(value);
    else if (PyDict_CheckExact(raw)) add_entries(value);
    else if (PyType_Check(raw) || is_top_level_function(raw)) pin(value);
    else if (value.is_a(known->gpu_array)) add_array(value);
    else if (const Object plain = known->key_of(value); plain.is_none()) is_valid = false;
    else pin(value.type()), add(plain);
  }

  // With the current GPU, if they lie on one.
  void add_arrays(const Tuple& arrays) {
    for (const Object array : arrays)
      if (is_array(array)) add_array(array);
      else is_valid = false;
    if (arrays.at(0).is_a(known->gpu_array)) add(known->current_gpu());
  }

 private:
  static constexpr std::size_t most_bytes = 8192;

  template <class T>
  void append(char tag, T value) {
    (bytes += tag).append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  void add_integer(PyObject* value) {
    int overflow;
    append('i', PyLong_AsLongLongAndOverflow(value, &overflow));
    is_valid &= !overflow;
  }

  void add_text(char tag, const void* text, Py_ssize_t size) {
    append(tag, std::uint32_t(size));
    bytes.append(static_cast<const char*>(text), size);
  }

  void add_items(const Tuple& items) {
    append('t', std::uint32_t(items.size()));
    for (PyObject* item : items) add(item);
  }

  void add_entries(const Object& entries) {
    append('d', std::uint32_t(PyDict_Size(entries)));
    PyObject *name, *value;
    for (Py_ssize_t next = 0; PyDict_Next(entries, &next, &name, &value);) {
      const Object held = value;
      add(name), add(held);
    }
  }

  // Any other function may change, or hold much memory.
  static bool is_top_level_function(PyObject* value) {
    const auto* function = reinterpret_cast<PyFunctionObject*>(value);
    return PyFunction_Check(value) && !function->func_closure &&
           PyUnicode_Compare(function->func_name, function->func_qualname) == 0;
  }

  void add_array(const Object& array) {
    const bool is_host = array.is_a(known->host_array);
    const Py_hash_t dtype = PyObject_Hash(array.get(NAME(dtype)));
    if (dtype == -1) throw PythonError();
    pin(array.type()), append('a', dtype), add(array.get(NAME(shape)));
    if (is_host || !array.get(NAME(_c_contiguous)).is_true()) add(array.get(NAME(strides)));
    if (is_host) add(array.get(NAME(flags)).get(NAME(aligned)));
    else add(array.get(NAME(data)).get(NAME(device_id)));
  }
};
