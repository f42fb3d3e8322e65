// Apply a node, without the steps of Chainer's that plain arrays do not need.
#pragma once

#include <algorithm>
#include <string_view>

#include "rules.hpp"

inline bool is_array(const Object& value) {
  return value.is_a(engine->host_array) || is_gpu_array(value);
}

inline Object blank(PyObject* kind) {
  return Object::own(PyBaseObject_Type.tp_new(reinterpret_cast<PyTypeObject*>(kind),
                                              Tuple::or_empty(Py_None), nullptr));
}

inline Object weak(const Object& object) { return Object::own(PyWeakref_NewRef(object, nullptr)); }

inline void describe(const Object& node, const Object& array) {
  node.set(NAME(dtype), array.get(NAME(dtype)));
  node.set(NAME(shape), array.get(NAME(shape)));
}

// What is not set here has a default in the class.
inline Object new_variable(const Object& array, const Object& requires_grad) {
  const Object variable = blank(known->Variable), node = blank(known->VariableNode);
  const Object data = Object::own(PyList_New(1));
  PyList_SetItem(data, 0, Py_NewRef(array));
  variable.set(NAME(_data), data), variable.set(NAME(_node), node);
  variable.set(NAME(_grad_valid), Py_True), variable.set(NAME(_requires_grad), requires_grad);
  for (PyObject* name : {NAME(_loss_scale), NAME(_grad_var), NAME(_device)})
    variable.set(name, Py_None);
  node.set(NAME(name), Py_None), node.set(NAME(_requires_grad), requires_grad);
  node.set(NAME(_variable), weak(variable));
  if (!array.is_none()) describe(node, array);
  return variable;
}

inline Object array_in(const Object& input) {
  return input.is_a(known->Variable) ? input.get(NAME(_data)).at(0) : input;
}

inline Tuple nones(Py_ssize_t size) {
  return Tuple(size, [](Py_ssize_t) { return Py_None; });
}

inline void record(const Object& node, const Tuple& inputs, const Tuple& outputs,
                   const Tuple& arrays) {
  long long rank = 0;
  const Tuple sources(inputs.size(), [&](Py_ssize_t i) {
    const Object input = inputs.at(i);
    const Object source =
        (input.is_a(known->Variable) ? input : new_variable(input, Py_False)).get(NAME(_node));
    rank = std::max(rank, source.get(NAME(_rank)).integer());
    return source;
  });
  node.set(NAME(inputs), sources), node.set(NAME(rank), number(rank));
  node.set(NAME(outputs), Tuple(outputs.size(), [&](Py_ssize_t i) {
             const Object result = outputs.at(i).get(NAME(_node));
             result.set(NAME(_creator_node), node), result.set(NAME(_rank), number(rank + 1));
             return weak(result);
           }));
  for (const Object index : Tuple::or_empty(node.get(NAME(_input_indexes_to_retain)))) {
    const Object source = sources.at(index.integer()), array = array_in(inputs.at(index.integer()));
    source.set(NAME(_data), array), describe(source, array);
  }
  if (const Object retained = node.get(NAME(_output_indexes_to_retain)); !retained.is_none())
    node.set(NAME(_retained_output_data), Tuple(Tuple(retained).size(), [&](Py_ssize_t i) {
               const Py_ssize_t index = retained.at(i).integer();
               outputs.at(index).get(NAME(_node)).set(NAME(_data), arrays.at(index));
               return arrays.at(index);
             }));
}

// Wraps a node's results, and records it if a graph is being built.
inline Tuple join_graph(const Object& node, const Tuple& inputs, const Tuple& arrays,
                        const Configuration& configuration) {
  const bool needs_gradient = std::any_of(inputs.begin(), inputs.end(), [](const Object& input) {
    return input.is_a(known->Variable) && input.get(NAME(_requires_grad)).is_true();
  });
  const Tuple outputs(arrays.size(), [&](Py_ssize_t i) {
    const Object array = arrays.at(i);
    // Arithmetic on arrays without axes can give NumPy's scalars.
    if (!is_array(array) && !array.is_none()) {
      PyErr_Format(PyExc_TypeError, "forward output must be a tuple of ndarrays.\nFunction: %S",
                   static_cast<PyObject*>(node.get(NAME(label))));
      throw PythonError();
    }
    return new_variable(array, needs_gradient ? Py_True : Py_False);
  });
  node.set(NAME(_output_count), number(outputs.size()));
  node.set(NAME(_output_layouts), nones(outputs.size()));
  if (configuration.get(NAME(enable_backprop)).is_true()) {
    node.set(NAME(lazy_grad_sum), configuration.get(NAME(lazy_grad_sum)));
    record(node, inputs, outputs, arrays);
  }
  return outputs;
}

inline bool is_chainers(const Object& node) {
  const Object module = node.type().get(NAME(__module__));
  return checked(PyUnicode_Tailmatch(module, NAME(chainer.functions.), 0, PY_SSIZE_T_MAX, -1));
}

inline bool has_hooks(const Object& node) {
  const Object hooks = known->thread_state.get(NAME(__dict__)).find(NAME(function_hooks));
  return (hooks && hooks.is_true()) || node.get(NAME(_local_function_hooks)).is_true();
}

// Whether all lie in the host's memory, or else all on the current GPU.
inline bool are_plain(const Tuple& arrays) {
  if (std::all_of(arrays.begin(), arrays.end(), HostArray::of)) return arrays.size() > 0;
  return std::all_of(arrays.begin(), arrays.end(), is_gpu_array) &&
         arrays.at(0).get(NAME(data)).get(NAME(device_id)).integer() == current_gpu();
}

inline Object apply_node(const Object& node, const Object& given) {
  const Configuration configuration;
  if (!(PyTuple_Check(given) || PyList_Check(given)) || has_hooks(node) ||
      configuration.get(NAME(debug)).is_true() ||
      !configuration.get(NAME(schedule_func)).is_none() || !fault_of(known->guard).is_none())
    return Py_NotImplemented;
  const Tuple inputs = given;
  const Tuple arrays(inputs.size(), [&](Py_ssize_t i) {
    const Object input = inputs.at(i), array = array_in(input);
    return input == array || input.get(NAME(_layout)).is_none() ? array : Object(Py_None);
  });
  const Object rules = known->table.find(node.type()), rule = rules ? rules.at(0) : Object(Py_None);
  const Object owner = rule.is_none() ? node : owner_of(rule, node);
  const auto is_ordinary = [&] {
    return is_chainers(node) && node.get(NAME(check_layout_forward)).get_or_none(NAME(__func__)) ==
                                    known->FunctionNode.get(NAME(check_layout_forward));
  };
  if (!are_plain(arrays) ||
      !(rule.is_none() ? is_ordinary() : obstacle(rule, node, owner).is_none()))
    return Py_NotImplemented;

  node.set(NAME(_input_layouts), nones(arrays.size()));
  for (PyObject* name : {NAME(_input_indexes_to_retain), NAME(_output_indexes_to_retain)})
    node.set(name, Py_None);
  const auto check = [&] {
    const bool is_due = configuration.get(NAME(type_check)).is_true();
    if (is_due) node.get(NAME(_check_data_type_forward))(arrays);
    return is_due;
  };
  Object results = Py_None;
  if (rule.is_none()) check();
  else results = follow(rule, node, owner, arrays, Py_None, configuration, check);
  if (!PyTuple_Check(results)) results = node.get(NAME(forward))(arrays);
  if (!PyTuple_Check(results)) {
    PyErr_Format(PyExc_TypeError, "forward output must be a tuple (%S)\nActual: %S",
                 static_cast<PyObject*>(node.get(NAME(label))),
                 static_cast<PyObject*>(results.type()));
    throw PythonError();
  }
  return join_graph(node, inputs, results, configuration);
}
