#include <pybind11/pybind11.h>

void bind_tsp(pybind11::module_& parent);

PYBIND11_MODULE(_C, module) {
  module.doc() = "Native code of ptr_fast. Private: call it through ptr_fast.";
  bind_tsp(module);
}
