// The module: the kernels of binding.hpp, and the exports of python.hpp.

#include "python.hpp"

namespace {

PyObject* call_binding(PyObject* capsule, PyObject* arguments) {
  const auto& function = *static_cast<Binding::Function*>(PyCapsule_GetPointer(capsule, nullptr));
  return for_python([&] {
    Reader reader;
    std::vector<Value> values;
    const Call call = reader.read_call(arguments, values);
    run_without_gil([&] {
      Arena workspace;
      function(call, {}, values);
    });
    return Py_None;
  });
}

// Takes over `value`.
int add(PyObject* module, const char* name, PyObject* value) {
  const int status = PyModule_AddObjectRef(module, name, value);
  Py_XDECREF(value);
  return status;
}

int fill_module(PyObject* module) {
  static PyMethodDef method{"call", call_binding, METH_VARARGS, nullptr};
  for (auto& [name, function] : Binding::all()) {
    PyObject* const capsule = PyCapsule_New(&function, nullptr, nullptr);
    const int status =
        add(module, name.c_str(), capsule ? PyCFunction_New(&method, capsule) : capsule);
    Py_XDECREF(capsule);
    if (status != 0) return status;
  }
  for (PyMethodDef& each : exports())
    if (add(module, each.ml_name, PyCFunction_New(&each, nullptr)) != 0) return -1;
  PyObject* levels = PyList_New(0);
  for (const LevelFacts& facts : level_facts) {
    if (!levels || !processor_has(facts.level)) continue;
    PyObject* const row = Py_BuildValue("sii", facts.name, facts.vector_bytes, facts.registers);
    if (!row || PyList_Insert(levels, 0, row) != 0) Py_CLEAR(levels);
    Py_XDECREF(row);
  }
  return add(module, "levels", levels);
}

PyModuleDef_Slot slots[] = {{Py_mod_exec, reinterpret_cast<void*>(fill_module)}, {}};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_core", "See _core.pyi.", 0, nullptr, slots, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__core() { return PyModuleDef_Init(&definition); }
