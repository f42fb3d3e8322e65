// The boundary with Python: arguments, errors, the GIL, and functions on Python's own objects.
#pragma once

#include "object.hpp"
// Python's header must come first.
#include <deque>

#include "binding.hpp"
#include "buffer.hpp"
#include "team.hpp"

// Reads arguments, and holds their buffers for as long as it lives.
class Reader {
 public:
  // For a plan: arrays from this number on are its own, and so may be written to.
  explicit Reader(Index first_own = -1) : first_own_(first_own) {}
  Reader(const Reader&) = delete;
  ~Reader() {
    for (Py_buffer& buffer : buffers_) PyBuffer_Release(&buffer);
  }

  // Takes the level and the threads off the front.
  Call read_call(PyObject* arguments, std::vector<Value>& values) {
    values = std::get<std::vector<Value>>(read(arguments, 0).held);
    require(values.size() >= 2, "a call starts with the level and the threads");
    std::string name;
    Index threads;
    ::read({}, values[0], name), ::read({}, values[1], threads);
    values.erase(values.begin(), values.begin() + 2);
    require(threads >= 1 && threads <= Team::most_threads, "threads must be from 1 to 64");
    for (const LevelFacts& facts : level_facts)
      if (name == facts.name && processor_has(facts.level)) return {facts.level, int(threads)};
    throw std::invalid_argument("this processor lacks that level");
  }

  Index held_bytes() const {
    Index bytes = 0;
    for (const Py_buffer& buffer : buffers_) bytes += buffer.len;
    return bytes;
  }

 private:
  static constexpr int most_nesting = 4;
  static constexpr Index largest = Index(1) << 60;

  Value read(PyObject* object, int nesting) {
    if (object == Py_None) return {};
    if (PyFloat_Check(object)) return {PyFloat_AsDouble(object)};
    if (PyLong_Check(object)) return {integer(object)};
    if (PyUnicode_Check(object)) return {text(object)};
    if (!PyTuple_Check(object)) {
      if (first_own_ < 0 || PyObject_CheckBuffer(object)) return {view(object)};
      return stand_in(object);
    }
    require(nesting < most_nesting, "tuples are nested too deeply");
    std::vector<Value> items;
    items.reserve(PyTuple_Size(object));
    for (Py_ssize_t i = 0; i < PyTuple_Size(object); ++i)
      items.push_back(read(PyTuple_GetItem(object, i), nesting + 1));
    return {std::move(items)};
  }

  static Index integer(PyObject* object) {
    const Index number = Object(object).integer();
    require(-largest < number && number < largest, "a number is out of range");
    return number;
  }

  static std::string text(PyObject* object) {
    const char* const bytes = PyUnicode_AsUTF8AndSize(object, nullptr);
    return bytes ? bytes : throw PythonError();
  }

  static Kind kind_of(std::string_view format) {
    // Zarr, for one, spells the machine's own byte order out.
    if (format.size() == 2 && (format[0] == '=' || format[0] == (PY_LITTLE_ENDIAN ? '<' : '>')))
      format.remove_prefix(1);
    const std::pair<std::string_view, Kind> letters[] = {{"efd", Kind::real},
                                                         {"bhilq", Kind::integer},
                                                         {"BHILQ", Kind::unsigned_integer},
                                                         {"?", Kind::boolean}};
    for (const auto& [some, kind] : letters)
      if (format.size() == 1 && some.find(format[0]) != some.npos) return kind;
    throw std::invalid_argument("arrays must hold native numbers, of up to 64 bits");
  }

  static View checked_view(View view, std::uintptr_t start) {
    require(view.size() > 0 && view.shape.size() <= most_view_axes,
            "arrays must not be empty, or have too many axes");
    bool is_aligned = start % view.item == 0;
    for (size_t i = 0; i < view.shape.size(); ++i) {
      if (view.shape[i] == 1) view.strides[i] = view.item;
      is_aligned = is_aligned && view.strides[i] % view.item == 0;
    }
    require(is_aligned, "arrays must be aligned");
    return view;
  }

  View view(PyObject* object) {
    Py_buffer& buffer = buffers_.emplace_back();
    checked(PyObject_GetBuffer(object, &buffer, PyBUF_RECORDS_RO));
    return checked_view({static_cast<char*>(buffer.buf),
                         kind_of(buffer.format),
                         int(buffer.itemsize),
                         !buffer.readonly,
                         {buffer.shape, buffer.shape + buffer.ndim},
                         {buffer.strides, buffer.strides + buffer.ndim}},
                        reinterpret_cast<std::uintptr_t>(buffer.buf));
  }

  // A Slot or a Number of slots.py.
  Value stand_in(const Object& object) const {
    if (std::string_view(Py_TYPE(static_cast<PyObject*>(object))->tp_name) == "Number")
      return {LateNumber{object.get(NAME(index)).integer()}};
    const Object dtype = object.get(NAME(dtype));
    const Index number = object.get(NAME(number)).integer();
    const Index offset = object.get(NAME(offset)).integer();
    const bool is_native = dtype.get(NAME(isnative)).is_true();
    View found{nullptr,
               kind_of(is_native ? text(dtype.get(NAME(char))) : ""),
               int(dtype.get(NAME(itemsize)).integer()),
               number >= first_own_,
               {},
               {}};
    for (PyObject* size : Tuple(object.get(NAME(shape)))) found.shape.push_back(integer(size));
    for (PyObject* step : Tuple(object.get(NAME(strides)))) found.strides.push_back(integer(step));
    return {LateView{checked_view(std::move(found), offset), number, offset}};
  }

  const Index first_own_;
  std::deque<Py_buffer> buffers_;
};

// Signal handlers run meanwhile, so that Ctrl-C ends a long call.
template <class Work>
void run_without_gil(Work work) {
  PyThreadState* const state = PyEval_SaveThread();
  const auto take_gil = [state] { in_python([state] { PyEval_RestoreThread(state); }); };
  std::exception_ptr error;
  try {
    const Polling polling([take_gil] {
      take_gil();
      const bool has_raised = PyErr_CheckSignals() != 0;
      PyEval_SaveThread();
      if (has_raised) throw PythonError();
    });
    work();
  } catch (...) {
    error = std::current_exception();
  }
  take_gil();
  if (error) std::rethrow_exception(error);
}

// Gives the result of `work`, or else null with Python's error set.
template <class Work>
PyObject* for_python(Work work) {
  try {
    return Object(work()).release();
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

// Makes a function of Objects a function of the module. It runs with the GIL.
//
//   const bool exported = export_as<function>("name");
inline std::deque<PyMethodDef>& exports() {
  static auto& methods = *new std::deque<PyMethodDef>;
  return methods;
}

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
bool export_as(const char* name) {
  PyObject* (*const entry)(PyObject*, PyObject* const*,
                           Py_ssize_t) = [](PyObject*, PyObject* const* given, Py_ssize_t count) {
    return for_python([&] {
      require(count == count_of(function), "the number of arguments is wrong");
      return call_with(function, given, std::make_index_sequence<count_of(function)>());
    });
  };
  exports().push_back({name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(entry)),
                       METH_FASTCALL, nullptr});
  return true;
}
