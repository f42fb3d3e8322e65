// The boundary with Python. It trusts nothing: every size and buffer is checked here.

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdexcept>
#include <string>

#include "direct.hpp"
#include "matrix.hpp"
#include "winograd.hpp"

namespace {

struct PythonError {};  // one that is already set

constexpr Index most_axes = 16, largest = Index(1) << 60;

void require(bool condition, const char* rule) {
  if (!condition) throw std::invalid_argument(rule);
}

// A buffer of native floats, held for the length of a call.
class View {
 public:
  View(PyObject* object, bool writable, bool packed) {
    if (PyObject_GetBuffer(object, &held_.buffer, writable ? PyBUF_RECORDS : PyBUF_RECORDS_RO) != 0)
      throw PythonError();
    const Py_buffer& buffer = held_.buffer;
    const std::string format = buffer.format;
    require(format == "e" || format == "f" || format == "d",
            "arrays must hold native float16, float32 or float64");
    require(!packed || is_packed(), "results, W and the bias must be packed");
    bool aligned = reinterpret_cast<std::uintptr_t>(buffer.buf) % item() == 0;
    for (int i = 0; i < buffer.ndim; ++i) {
      shape.push_back(buffer.shape[i]);
      strides.push_back(buffer.shape[i] > 1 ? buffer.strides[i] : item());
      aligned = aligned && strides[i] % item() == 0;
    }
    require(aligned, "arrays must be aligned");
    require(buffer.len > 0 && buffer.ndim <= most_axes,
            "arrays must not be empty, or have too many axes");
  }

  char* data() const { return static_cast<char*>(held_.buffer.buf); }
  bool is_packed() const { return PyBuffer_IsContiguous(&held_.buffer, 'C'); }
  int item() const { return held_.buffer.itemsize; }

  Indices shape, strides;

 private:
  struct Held {
    Py_buffer buffer{};
    ~Held() { PyBuffer_Release(&buffer); }
  } held_;
};

class WithoutGil {
 public:
  ~WithoutGil() { PyEval_RestoreThread(state_); }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

Indices integers(PyObject* tuple, size_t count, Index least) {
  require(size_t(PyTuple_GET_SIZE(tuple)) == count, "a tuple has the wrong length");
  Indices values;
  for (size_t i = 0; i < count; ++i) {
    values.push_back(PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, i)));
    if (PyErr_Occurred()) throw PythonError();
    require(values[i] >= least && values[i] < largest, "a number is out of range");
  }
  return values;
}

Array as_array(const View& view, Index groups) {
  Indices strides = view.strides;
  strides.erase(strides.begin() + 1);
  return {view.data(),     view.item(), view.shape[1] / groups,
          view.strides[1], strides,     view.is_packed()};
}

// `steps` has the stride, dilation and leading pad of each spatial axis.
Job make_job(Pass pass, const View& coarse, const View& fine, const View& W, PyObject* steps,
             int threads) {
  const size_t rank = W.shape.size();
  require(rank >= 2 && coarse.shape.size() == rank && fine.shape.size() == rank,
          "the arrays' ranks differ");
  const Index groups = fine.shape[1] / W.shape[1];
  require(coarse.shape[0] == fine.shape[0] && coarse.shape[1] == W.shape[0] &&
              fine.shape[1] % W.shape[1] == 0 && W.shape[0] % groups == 0,
          "the arrays' batches or channels differ");
  Job job{pass,
          groups,
          {{coarse.shape[0], fine.shape[0], 1, 1, 1, 0}},
          as_array(coarse, groups),
          as_array(fine, groups),
          W.data(),
          W.item(),
          1,
          nullptr,
          threads};
  const Indices numbers = integers(steps, 3 * (rank - 2), 0);
  for (size_t i = 2; i < rank; ++i) {
    const Index* const own = &numbers[3 * (i - 2)];
    const Axis axis{coarse.shape[i], fine.shape[i], W.shape[i], own[0], own[1], own[2]};
    require(axis.stride > 0 && axis.stride < largest / axis.coarse && axis.dilate > 0 &&
                axis.dilate < largest / axis.kernel && axis.fine < largest,
            "a stride or dilation is out of range");
    job.axes.push_back(axis);
    job.taps *= axis.kernel;
  }
  return job;
}

DirectPlan direct_plan(const Job& job, PyObject* given) {
  PyObject *box, *unfolded, *sizes;
  if (!PyArg_ParseTuple(given, "O!O!O!", &PyTuple_Type, &box, &PyTuple_Type, &unfolded,
                        &PyTuple_Type, &sizes))
    throw PythonError();
  const Indices numbers = integers(sizes, 3, 1);
  return {integers(box, job.axes.size(), 1), integers(unfolded, job.axes.size(), 0), numbers[0],
          numbers[1], numbers[2]};
}

WinogradPlan winograd_plan(const Job& job, PyObject* given, Index lanes) {
  PyObject *tile, *box, *sizes, *matrices;
  if (!PyArg_ParseTuple(given, "O!O!O!O", &PyTuple_Type, &tile, &PyTuple_Type, &box, &PyTuple_Type,
                        &sizes, &matrices))
    throw PythonError();
  const Indices numbers = integers(sizes, 5, 1);
  require(numbers[0] % lanes == 0 && numbers[1] % lanes == 0, "strips must be whole vectors");
  WinogradPlan plan{integers(tile, job.axes.size(), 1),
                    integers(box, job.axes.size(), 1),
                    numbers[0],
                    numbers[1],
                    numbers[2],
                    numbers[3],
                    numbers[4],
                    {}};
  Index count = 0, i = 0;
  for (const TileAxis& axis : tile_axes(job, plan)) {
    require(axis.points <= most_points && (axis.taps > 1 || axis.tile == 1), "a tile is too large");
    require(job.axes[i++].dilate == 1, "the Winograd method has no dilation");
    count += axis.points * (axis.tile + axis.points + axis.taps);
  }
  const View view(matrices, false, true);
  require(view.item() == 8 && view.shape == Indices{count}, "the matrices do not fit the tiles");
  const double* const values = reinterpret_cast<const double*>(view.data());
  plan.matrices.assign(values, values + count);
  return plan;
}

template <class T>
void run_job(const Job& job, const std::string& method, PyObject* given,
             const Kernels<T>& kernels) {
  require(job.pass != Pass::filter_gradient || job.W_item == sizeof(T),
          "a filter gradient must have the type of the sums");
  if (method == "direct") {
    const DirectPlan plan = direct_plan(job, given);
    WithoutGil released;
    Direct<T>(job, plan, kernels).run();
  } else if (method == "matrix") {
    require(job.coarse.is_packed && job.fine.is_packed && job.coarse.item == sizeof(T) &&
                job.fine.item == sizeof(T),
            "the matrix method takes packed arrays of the type of the sums");
    WithoutGil released;
    MatrixMethod<T>(job, kernels).run();
  } else {
    require(method == "winograd", "no such method");
    const WinogradPlan plan = winograd_plan(job, given, kernels.lanes);
    WithoutGil released;
    Winograd<T>(job, plan, kernels).run();
  }
}

const Level& find_level(const std::string& name, int threads) {
  require(threads >= 1 && threads <= 1024, "threads must be from 1 to 1024");
  for (const Level& level : levels())
    if (name == level.name) return level;
  throw std::invalid_argument("this processor lacks that level");
}

void run(PyObject* arguments) {
  const char *level_name, *method;
  int threads, pass, sum_item;
  double slope;
  PyObject *steps, *plan, *objects[4];
  if (!PyArg_ParseTuple(arguments, "siiiO!sO!OOOOd", &level_name, &threads, &pass, &sum_item,
                        &PyTuple_Type, &steps, &method, &PyTuple_Type, &plan, objects, objects + 1,
                        objects + 2, objects + 3, &slope))
    throw PythonError();
  const Level& level = find_level(level_name, threads);
  require(pass >= 0 && pass <= 2 && (sum_item == 4 || sum_item == 8), "no such pass or type");
  const View coarse(objects[0], pass == 0, pass == 0), fine(objects[1], pass == 1, pass == 1),
      W(objects[2], pass == 2, true);
  Job job = make_job(Pass(pass), coarse, fine, W, steps, threads);
  job.slope = slope;
  std::unique_ptr<View> bias;
  if (objects[3] != Py_None) {
    bias = std::make_unique<View>(objects[3], false, true);
    require(bias->item() == sum_item && bias->shape == Indices{job.groups * job.target().channels},
            "the bias does not fit the result");
    job.bias = bias->data();
  }
  sum_item == 4 ? run_job(job, method, plan, *level.singles)
                : run_job(job, method, plan, *level.doubles);
}

void sum_channels(PyObject* arguments) {
  const char* level_name;
  int threads;
  PyObject *source, *target;
  if (!PyArg_ParseTuple(arguments, "siOO", &level_name, &threads, &source, &target))
    throw PythonError();
  const Level& level = find_level(level_name, threads);
  const View array(source, false, false), sums(target, true, true);
  require(array.shape.size() == 3 && sums.item() == 8 && sums.shape == Indices{array.shape[1]},
          "the array must be (n, channels, cells), and the sums float64");
  const auto sum = array.item() == 8 ? level.doubles->sum : level.singles->sum;
  WithoutGil released;
  Team(threads).run(array.shape[1], [&](Index channel, int) {
    double total = 0;
    for (Index sample = 0; sample < array.shape[0]; ++sample)
      total += sum(array.data() + sample * array.strides[0] + channel * array.strides[1],
                   array.item(), array.strides[2], array.shape[2]);
    reinterpret_cast<double*>(sums.data())[channel] = total;
  });
}

template <void (*function)(PyObject*)>
PyObject* guarded(PyObject*, PyObject* arguments) {
  try {
    function(arguments);
    Py_RETURN_NONE;
  } catch (const PythonError&) {
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_SetString(PyExc_MemoryError, "no memory for the native back end's scratch");
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

PyObject* list_levels(PyObject*, PyObject*) {
  PyObject* const found = PyTuple_New(levels().size());
  for (size_t i = 0; found && i < levels().size(); ++i) {
    const Kernels<float>& kernels = *levels()[i].singles;
    PyObject* const entry = Py_BuildValue("sii", levels()[i].name, int(4 * kernels.lanes),
                                          int(kernels.panel / kernels.lanes));
    if (!entry) return Py_DECREF(found), nullptr;
    PyTuple_SET_ITEM(found, i, entry);
  }
  return found;
}

PyMethodDef methods[] = {
    {"run", guarded<run>, METH_VARARGS, nullptr},
    {"sum_channels", guarded<sum_channels>, METH_VARARGS, nullptr},
    {"levels", list_levels, METH_NOARGS, nullptr},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                          "_core",
                          "See _core.pyi.",
                          0,
                          methods,
                          nullptr,
                          nullptr,
                          nullptr,
                          nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__core() { return PyModuleDef_Init(&definition); }
