// All that a plan may depend on, as bytes. And the plans of the most recent keys.
#pragma once

#include <list>
#include <unordered_map>

#include "known.hpp"

constexpr int gpu_alignment = 16;  // as in slots.py

class Key {
 public:
  std::string bytes;
  std::vector<Object> pinned;  // Those that count by their addresses must stay alive.
  bool is_valid = true;

  // It starts with the function that is planned, and the settings.
  Key(const Object& function, const Configuration& configuration) {
    bytes.reserve(512), pin(function);
    for (PyObject* name : Tuple(engine->configured)) add(configuration.get(name));
    for (PyObject* variable : Tuple(engine->forced)) add(context_value(variable));
    for (const Object place : Tuple(engine->places)) add(place.at(0).find(place.at(1)));
  }

  // An option, by its value. The key is not valid with what may change, or hold much memory.
  void add(PyObject* value) {
    if (bytes.size() > most_bytes) is_valid = false;  // That also ends a cycle.
    if (!is_valid) return;
    if (!value || value == Py_None) bytes += 'n';
    else if (PyBool_Check(value)) bytes += value == Py_True ? 'y' : 'z';
    else if (PyLong_Check(value)) add_integer(value);
    else if (PyTuple_Check(value) || PyList_CheckExact(value)) add_items('t', Object(value));
    else if (PyFloat_Check(value)) append('f', PyFloat_AS_DOUBLE(value));
    else if (PyUnicode_CheckExact(value) && PyUnicode_IS_COMPACT_ASCII(value))
      add_text('s', PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value));
    else if (PyBytes_CheckExact(value)) add_text('b', PyBytes_AS_STRING(value), Py_SIZE(value));
    else add_other(value);
  }

  // An array, by its shape, strides and dtype. It must not be empty, and lie on the current device.
  void add_array(PyObject* array) {
    if (const HostArray* host = HostArray::of(array)) {
      add_dtype(host->dtype);
      add_text('h', host->shape, host->ndim * sizeof(Py_ssize_t));
      add_text('h', host->strides, host->ndim * sizeof(Py_ssize_t));
      is_valid &= (host->flags & HostArray::aligned) &&
                  !std::count(host->shape, host->shape + host->ndim, 0);
    } else if (is_gpu_array(array)) {
      add_gpu_array(array);
    } else {
      is_valid = false;
    }
  }

  // A number that may change in each call. Only its sign counts.
  double add_number(PyObject* value) {
    is_valid &= PyFloat_Check(value) || PyLong_Check(value) ||
                checked(PyObject_IsInstance(value, engine->host_number));
    const double number = is_valid ? PyFloat_AsDouble(value) : 0;
    if (PyErr_Occurred()) PyErr_Clear(), is_valid = false;  // It is too large.
    bytes += number > 0 ? '+' : number < 0 ? '-' : '0';
    return number;
  }

 private:
  static constexpr std::size_t most_bytes = 8192;
  static constexpr long long most_integers = 64;  // in an array, as the widths of a pad are

  template <class T>
  void append(char tag, T value) {
    (bytes += tag).append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  void pin(const Object& object) {
    append('p', static_cast<PyObject*>(object));
    pinned.push_back(object);
  }

  void add_integer(PyObject* value) {
    int overflow;
    append('i', PyLong_AsLongLongAndOverflow(value, &overflow));
    is_valid &= !overflow;
  }

  void add_text(char tag, const void* text, Py_ssize_t size) {
    append(tag, std::uint32_t(size));
    if (size) bytes.append(static_cast<const char*>(text), size);
  }

  void add_items(char tag, const Tuple& items) {
    append(tag, std::uint32_t(items.size()));
    for (PyObject* item : items) add(item);
  }

  void add_dtype(PyObject* dtype) {
    const Py_hash_t hash = PyObject_Hash(dtype);
    append('d', hash == -1 ? throw PythonError() : hash);
  }

  void add_gpu_array(const Object& array) {
    const Object data = array.get(NAME(data));
    add_dtype(array.get(NAME(dtype))), add(array.get(NAME(shape)));
    if (!array.get(NAME(_c_contiguous)).is_true()) add(array.get(NAME(strides)));
    if (gpu_ < 0) append('g', gpu_ = current_gpu());
    append('a', char(data.get(NAME(ptr)).integer() % gpu_alignment));
    is_valid &= data.get(NAME(device_id)).integer() == gpu_ && array.get(NAME(size)).is_true();
  }

  void add_other(const Object& value) {
    PyObject* const raw = value;
    if (PyDict_CheckExact(raw)) return add_items('m', Object::own(PyDict_Items(raw)));
    if (PyType_Check(raw) || raw == Py_Ellipsis || is_top_level_function(raw)) return pin(value);
    if (value.is_a(engine->dtype)) return add_dtype(raw);
    if (PySlice_Check(raw)) {
      bytes += ':';
      for (PyObject* name : {NAME(start), NAME(stop), NAME(step)}) add(value.get(name));
    } else if (checked(PyObject_IsInstance(raw, engine->host_number)) ||
               (HostArray::of(raw) && value.get(NAME(size)).integer() <= most_integers)) {
      pin(value.type()), add_dtype(value.get(NAME(dtype))), add(value.get(NAME(tolist))());
    } else if (is_stateless(value)) {
      pin(value.type());
    } else {
      is_valid = false;
    }
  }

  // An object of a Python class that has only methods, such as a strategy.
  static bool is_stateless(const Object& value) {
    const PyTypeObject* kind = Py_TYPE(static_cast<PyObject*>(value));
    const Object attributes = value.get_or_none(NAME(__dict__));
    for (; kind != &PyBaseObject_Type; kind = kind->tp_base)
      if (!(kind->tp_flags & Py_TPFLAGS_HEAPTYPE) || (kind->tp_flags & Py_TPFLAGS_IMMUTABLETYPE))
        return false;
    return PyDict_Check(attributes) && !attributes.is_true() && !PyCallable_Check(value) &&
           value.get_or_none(NAME(__slots__)).is_none();
  }

  // Any other function may change, or hold much memory.
  static bool is_top_level_function(PyObject* value) {
    const auto* function = reinterpret_cast<PyFunctionObject*>(value);
    return PyFunction_Check(value) && !function->func_closure &&
           PyUnicode_Compare(function->func_name, function->func_qualname) == 0;
  }

  long long gpu_ = -1;
};

// It drops the entries that were used longest ago. Python may run whenever one is made or
// destroyed, so whoever uses an entry shares in it.
class Cache {
 public:
  struct Entry {
    Object planned;  // whatever the planner gave
    std::vector<Object> pinned;
    Index bytes;
    bool is_checked = false;  // by Chainer's type checks
  };

  static constexpr Index most_bytes = 64 << 20;

  std::shared_ptr<Entry> find(const Key& key) {
    const auto found = places_.find(key.bytes);
    if (found == places_.end()) return nullptr;
    recent_.splice(recent_.begin(), recent_, found->second);
    return found->second->second;
  }

  std::shared_ptr<Entry> add(Key& key, Object planned, Index bytes) {
    const auto entry = std::make_shared<Entry>(Entry{planned, std::move(key.pinned), bytes});
    const auto replaced = drop(key.bytes);  // Another thread may have planned it meanwhile.
    recent_.emplace_front(key.bytes, entry);
    places_.emplace(recent_.front().first, recent_.begin());
    for (bytes_ += bytes; bytes_ > most_bytes;) drop(recent_.back().first);
    return entry;
  }

  std::shared_ptr<Entry> drop(std::string_view key) {
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    const auto place = found->second;
    const auto entry = place->second;
    places_.erase(found), recent_.erase(place), bytes_ -= entry->bytes;
    return entry;
  }

  void clear() {
    while (!recent_.empty()) drop(recent_.back().first);
  }

  Index size() const { return recent_.size(); }

 private:
  using Recent = std::list<std::pair<std::string, std::shared_ptr<Entry>>>;
  Recent recent_;
  std::unordered_map<std::string_view, Recent::iterator> places_;
  Index bytes_ = 0;
};

inline Cache& cache = *new Cache;  // Never destroyed, since it would outlive Python.
