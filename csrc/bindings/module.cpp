#include <pybind11/pybind11.h>

void bind_tsp(pybind11::module_& parent);
void bind_rounds(pybind11::module_& parent);

namespace ptr_fast::bindings {
void bind_instruction_sets(pybind11::module_& module);
void bind_attend(pybind11::module_& module);
void bind_pointer_generator(pybind11::module_& module);
void bind_softmax(pybind11::module_& module);
void bind_search(pybind11::module_& module);
void bind_lstm(pybind11::module_& module);
void bind_cuda(pybind11::module_& module);
}  // namespace ptr_fast::bindings

PYBIND11_MODULE(_C, module) {
  using namespace ptr_fast::bindings;
  module.doc() = "Native code of ptr_fast. It trusts its callers' checks: call it through ptr_fast.";
  bind_instruction_sets(module);
  bind_attend(module);
  bind_pointer_generator(module);
  bind_softmax(module);
  bind_search(module);
  bind_lstm(module);
  bind_cuda(module);
  bind_tsp(module);
  bind_rounds(module);
}
