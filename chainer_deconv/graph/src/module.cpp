// The steps that every layer takes, which in Python take longer than a GPU does. See compiled.py.

#include <new>

#include "backward.hpp"

namespace {

template <class... Arguments, std::size_t... I>
Object call_with(Object (*function)(Arguments...), PyObject* const* given,
                 std::index_sequence<I...>) {
  return function(Object(given[I])...);
}

template <class... Arguments>
constexpr std::size_t count_of(Object (*)(Arguments...)) {
  return sizeof...(Arguments);
}

template <auto function>
PyObject* entry(PyObject*, PyObject* const* given, Py_ssize_t count) {
  constexpr std::size_t expected = count_of(function);
  if (count != expected) return PyErr_Format(PyExc_TypeError, "it takes %zu arguments", expected);
  try {
    return call_with(function, given, std::make_index_sequence<expected>()).release();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

template <auto function>
PyMethodDef method(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(entry<function>)),
          METH_FASTCALL, nullptr};
}

Object bind(const Object& given) { return known = new Known{given}, Py_None; }

Object forget_calls() { return forget(), Py_None; }

Object join(const Object& node, const Tuple& inputs, const Tuple& arrays) {
  return join_graph(node, inputs, arrays, Configuration());
}

Object compute(const Object& node, const Tuple& arrays) {
  const auto call = forward_call(node, arrays, Configuration());
  return call ? call->run(node, arrays) : Object(Py_None);
}

PyMethodDef methods[] = {method<bind>("bind"),
                         method<forget_calls>("forget"),
                         method<apply_node>("apply"),
                         method<join>("join"),
                         method<compute>("compute"),
                         method<step_back>("step_back"),
                         method<new_variable>("variable"),
                         {}};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_steps", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__steps() { return PyModule_Create(&definition); }
