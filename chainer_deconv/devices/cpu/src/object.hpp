// Python's objects, with counted references, and errors as exceptions.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <chrono>
#include <thread>
#include <utility>

struct PythonError {};  // one that is already set

#define NAME(name)                                                    \
  [] {                                                                \
    static PyObject* const found = PyUnicode_InternFromString(#name); \
    return found;                                                     \
  }()

inline int checked(int status) { return status < 0 ? throw PythonError() : status; }

// Before 3.14, Python ends a daemon thread by unwinding its stack, on which destructors would then
// run without the GIL. Such a thread sleeps here instead.
template <class Work>
[[gnu::noinline]] void in_python(Work work) {
  struct Guard {
    bool is_unwinding = true;
    ~Guard() {
      while (is_unwinding) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } guard;
  work();
  guard.is_unwinding = false;
}

// It converts to false if it is empty. Python's own truth is `is_true`.
class Object {
 public:
  Object(PyObject* borrowed = nullptr) : held_(Py_XNewRef(borrowed)) {}
  Object(const Object& other) : Object(other.held_) {}
  Object(Object&& other) noexcept : held_(other.release()) {}
  Object& operator=(Object other) { return std::swap(held_, other.held_), *this; }
  ~Object() {
    if (held_ && Py_REFCNT(held_) == 1) in_python([held = held_] { Py_DECREF(held); });
    else Py_XDECREF(held_);
  }

  // Takes over the result of a function of Python's.
  static Object own(PyObject* result) {
    Object object;
    object.held_ = result ? result : throw PythonError();
    return object;
  }

  PyObject* release() { return std::exchange(held_, nullptr); }
  operator PyObject*() const { return held_; }

  Object get(PyObject* name) const {
    PyObject* result;
    in_python([&] { result = PyObject_GetAttr(held_, name); });
    return own(result);
  }
  void set(PyObject* name, PyObject* value) const { checked(PyObject_SetAttr(held_, name, value)); }
  Object attributes() const { return own(PyObject_GenericGetDict(held_, nullptr)); }
  Object type() const { return reinterpret_cast<PyObject*>(Py_TYPE(held_)); }
  // It is None if the attribute is missing.
  Object get_or_none(PyObject* name) const {
    PyObject* result;
    in_python([&] { result = PyObject_GetAttr(held_, name); });
    if (result || !PyErr_ExceptionMatches(PyExc_AttributeError)) return own(result);
    return PyErr_Clear(), Py_None;
  }
  Object at(Py_ssize_t index) const { return own(PySequence_GetItem(held_, index)); }

  // Of a dict. It is empty if the key is missing.
  Object find(PyObject* key) const { return PyDict_GetItem(held_, key); }
  void put(PyObject* key, PyObject* value) const { checked(PyDict_SetItem(held_, key, value)); }

  bool is_none() const { return held_ == Py_None; }
  bool is_true() const { return checked(PyObject_IsTrue(held_)); }
  bool is_a(PyObject* type) const {
    return PyObject_TypeCheck(held_, reinterpret_cast<PyTypeObject*>(type));
  }
  long long integer() const {
    const long long number = PyLong_AsLongLong(held_);
    return number == -1 && PyErr_Occurred() ? throw PythonError() : number;
  }

  template <class... Arguments>
  Object operator()(const Arguments&... arguments) const {
    PyObject *const all[] = {arguments..., nullptr}, *result = nullptr;
    in_python([&] { result = PyObject_Vectorcall(held_, all, sizeof...(arguments), nullptr); });
    return own(result);
  }

 private:
  PyObject* held_;
};

inline Object number(long long value) { return Object::own(PyLong_FromLongLong(value)); }

inline Object real(double value) { return Object::own(PyFloat_FromDouble(value)); }

class Tuple : public Object {
 public:
  Tuple(const Object& iterable) : Object(own(PySequence_Tuple(iterable))) {}

  // Of make(0), make(1) and so on.
  template <class Make>
  Tuple(Py_ssize_t size, Make make) : Object(own(PyTuple_New(size))) {
    for (Py_ssize_t i = 0; i < size; ++i) begin()[i] = Object(make(i)).release();
  }

  // None counts as empty.
  static Tuple or_empty(const Object& value) {
    return value.is_none() ? Tuple(own(PyTuple_New(0))) : Tuple(value);
  }

  Py_ssize_t size() const { return Py_SIZE(static_cast<PyObject*>(*this)); }
  PyObject** begin() const { return PySequence_Fast_ITEMS(static_cast<PyObject*>(*this)); }
  PyObject** end() const { return begin() + size(); }
};
