// The boundary with Python, and the only file that knows it. See binding.hpp.

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <deque>
#include <thread>

#include "binding.hpp"
#include "buffer.hpp"
#include "team.hpp"

namespace {

struct PythonError {};  // one that is already set

constexpr int most_nesting = 4;
constexpr Index largest = Index(1) << 60;

// Reads arguments, and holds their buffers for as long as it lives.
class Reader {
 public:
  ~Reader() {
    for (Py_buffer& buffer : buffers_) PyBuffer_Release(&buffer);
  }

  Value read(PyObject* object, int nesting = 0) {
    if (object == Py_None) return {};
    if (PyFloat_Check(object)) return {PyFloat_AsDouble(object)};
    if (PyLong_Check(object)) return {integer(object)};
    if (PyUnicode_Check(object)) return {text(object)};
    if (!PyTuple_Check(object)) return {view(object)};
    require(nesting < most_nesting, "tuples are nested too deeply");
    std::vector<Value> items;
    items.reserve(PyTuple_Size(object));
    for (Py_ssize_t i = 0; i < PyTuple_Size(object); ++i)
      items.push_back(read(PyTuple_GetItem(object, i), nesting + 1));
    return {std::move(items)};
  }

 private:
  static Index integer(PyObject* object) {
    const Index number = PyLong_AsLongLong(object);
    if (PyErr_Occurred()) throw PythonError();
    require(-largest < number && number < largest, "a number is out of range");
    return number;
  }

  static std::string text(PyObject* object) {
    const char* const bytes = PyUnicode_AsUTF8AndSize(object, nullptr);
    return bytes ? bytes : throw PythonError();
  }

  static Kind kind_of(const std::string& format) {
    const std::pair<std::string_view, Kind> letters[] = {{"efd", Kind::real},
                                                         {"bhilq", Kind::integer},
                                                         {"BHILQ", Kind::unsigned_integer},
                                                         {"?", Kind::boolean}};
    for (const auto& [some, kind] : letters)
      if (format.size() == 1 && some.find(format[0]) != some.npos) return kind;
    throw std::invalid_argument("arrays must hold native numbers, of up to 64 bits");
  }

  View view(PyObject* object) {
    Py_buffer& buffer = buffers_.emplace_back();
    if (PyObject_GetBuffer(object, &buffer, PyBUF_RECORDS_RO) != 0) throw PythonError();
    require(buffer.len > 0 && buffer.ndim <= most_view_axes,
            "arrays must not be empty, or have too many axes");
    View found{static_cast<char*>(buffer.buf),
               kind_of(buffer.format),
               int(buffer.itemsize),
               !buffer.readonly,
               {buffer.shape, buffer.shape + buffer.ndim},
               {buffer.strides, buffer.strides + buffer.ndim}};
    bool is_aligned = reinterpret_cast<std::uintptr_t>(found.data) % found.item == 0;
    for (int i = 0; i < buffer.ndim; ++i) {
      if (found.shape[i] == 1) found.strides[i] = found.item;
      is_aligned = is_aligned && found.strides[i] % found.item == 0;
    }
    require(is_aligned, "arrays must be aligned");
    return found;
  }

  std::deque<Py_buffer> buffers_;
};

// When Python exits, it ends a daemon thread that asks for the GIL by unwinding its stack, which
// would abort the process here. Such a thread sleeps instead, as it does from Python 3.14 on.
void take_gil(PyThreadState* state) {
  struct Guard {
    bool is_unwinding = true;
    ~Guard() {
      while (is_unwinding) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } guard;
  PyEval_RestoreThread(state);
  guard.is_unwinding = false;
}

// Signal handlers run meanwhile, so that Ctrl-C ends a long call.
void run_without_gil(const std::function<void()>& work) {
  PyThreadState* const state = PyEval_SaveThread();
  std::exception_ptr error;
  try {
    const Polling polling([state] {
      take_gil(state);
      const bool has_raised = PyErr_CheckSignals() != 0;
      PyEval_SaveThread();
      if (has_raised) throw PythonError();
    });
    work();
  } catch (...) {
    error = std::current_exception();
  }
  take_gil(state);
  if (error) std::rethrow_exception(error);
}

// Takes the first two arguments.
Call take_call(std::vector<Value>& values) {
  require(values.size() >= 2, "a call starts with the level and the threads");
  std::string name;
  Index threads;
  read(values[0], name), read(values[1], threads);
  values.erase(values.begin(), values.begin() + 2);
  require(threads >= 1 && threads <= Team::most_threads, "threads must be from 1 to 64");
  for (const LevelFacts& facts : level_facts)
    if (name == facts.name && processor_has(facts.level)) return {facts.level, int(threads)};
  throw std::invalid_argument("this processor lacks that level");
}

PyObject* call_binding(PyObject* capsule, PyObject* arguments) {
  const auto& function = *static_cast<Binding::Function*>(PyCapsule_GetPointer(capsule, nullptr));
  try {
    Reader reader;
    auto values = std::get<std::vector<Value>>(reader.read(arguments).held);
    const Call call = take_call(values);
    run_without_gil([&] {
      Arena arena;
      function(call, values);
    });
    Py_RETURN_NONE;
  } catch (const PythonError&) {
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_SetString(PyExc_MemoryError, "no memory for the native back end's workspace");
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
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
