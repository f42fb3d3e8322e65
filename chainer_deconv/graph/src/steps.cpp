// The steps that every layer takes, which in Python take longer than a GPU does. See compiled.py.

#include "backward.hpp"

namespace {

Object bind_graph(const Object& given) { return known = new Known{given}, Py_None; }

const bool exported[] = {export_as<bind_graph>("bind_graph"), export_as<fault_of>("fault_of"),
                         export_as<apply_node>("apply"),      export_as<compute>("compute"),
                         export_as<step_back>("step_back"),   export_as<new_variable>("variable")};

}  // namespace
