// Sends a filled parameter struct to a back end.
#pragma once

#include "bindings/tensor.h"
#include "cpu/kernels.h"
#include "cpu/runtime.h"

namespace ptr_fast::bindings {

const cpu::Kernels& active_kernels();

// Where a call runs, from ptr_fast.ops.dispatch.launch_site.
class Site {
 public:
  explicit Site(py::handle site) : threads_(site.cast<int>()) {}

  // A result that Python has just allocated.
  Tensor output(py::handle tensor_or_none) const {
    Tensor tensor(tensor_or_none);
    if (tensor.data) cpu::advise_huge_pages(tensor.data, tensor.elements() * size_of(tensor.dtype));
    return tensor;
  }

  template <class Params>
  void launch(void (*cpu::Kernels::*kernel)(const Params&, int), const Params& params) const {
    const auto run = active_kernels().*kernel;
    py::gil_scoped_release release;
    run(params, threads_);
  }

 private:
  int threads_;
};

}  // namespace ptr_fast::bindings
