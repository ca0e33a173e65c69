#include <pybind11/pybind11.h>

PYBIND11_MODULE(_C, module) { module.doc() = "Native code of ptr_fast. Private: call it through ptr_fast."; }
