// Pass a gradient through a node by its rule. See gradient_table.py.
#pragma once

#include "forward.hpp"

inline bool may_have_gradient(const Object& leaf) {
  const Object variable = leaf.get(NAME(_variable))();
  return variable.is_none() || !leaf.get(NAME(_old_style_grad_generator)).is_none() ||
         !variable.get(NAME(_grad_var)).is_none() || !variable.get(NAME(_grad)).is_none();
}

// The rule's results, or anything else.
inline Object run_backward(const Object& rule, const Object& node, const Object& output,
                           const Object& gradient) {
  const Tuple inputs = node.get(NAME(inputs));
  const Tuple retained = Tuple::or_empty(node.get(NAME(_input_indexes_to_retain)));
  const Py_ssize_t last = retained.size() + node.get(NAME(_output_indexes_to_retain)).is_true();
  const Tuple arrays(last + 1, [&](Py_ssize_t i) {
    if (i == last) return gradient;
    return (i < retained.size() ? inputs.at(retained.at(i).integer()) : output).get(NAME(_data));
  });
  std::vector<Py_ssize_t> wanted;
  for (Py_ssize_t i = 0; i < inputs.size(); ++i) {
    if (!inputs.at(i).get(NAME(_layout)).is_none()) return Py_None;
    if (inputs.at(i).get(NAME(_requires_grad)).is_true()) wanted.push_back(i);
  }
  if (wanted.empty() || !are_plain(arrays)) return Py_None;
  return compute(rule, node, arrays,
                 Tuple(wanted.size(), [&](Py_ssize_t i) { return number(wanted[i]); }));
}

// Gives the inputs that got a gradient, or None if the node has no rule for this call.
inline Object step_back(const Object& node, const Object& table) {
  const Object rules = known->table.find(node.type());
  if (!rules || rules.at(1).is_none() || node.get(NAME(_local_function_hooks)).is_true() ||
      node.get(NAME(lazy_grad_sum)).is_true() || Tuple(node.get(NAME(outputs))).size() != 1)
    return Py_None;
  const Object arrays = table.get(NAME(arrays)), listed = table.get(NAME(grads));
  const Object output = node.get(NAME(outputs)).at(0)();
  if (output.is_none() || output.get(NAME(_creator_node)).is_none()) return Py_None;
  if (!arrays.find(output)) table.get(NAME(unwrap))(output);
  if (!arrays.find(output)) return Py_None;
  const Object found = run_backward(rules.at(1), node, output, arrays.find(output));
  if (!PyTuple_Check(found)) return Py_None;
  checked(PyDict_DelItem(arrays, output));
  const Tuple inputs = node.get(NAME(inputs));
  const Object reached = Object::own(PyList_New(0));
  for (Py_ssize_t i = 0; i < inputs.size(); ++i) {
    const Object x = inputs.at(i);
    if (!x.get(NAME(_requires_grad)).is_true()) continue;
    checked(PyList_Append(reached, x));
    if (arrays.find(x) || listed.find(x) ||
        (x.get(NAME(_creator_node)).is_none() && may_have_gradient(x)))
      table.get(NAME(add))(x, found.at(i));
    else arrays.put(x, found.at(i));
  }
  return reached;
}
