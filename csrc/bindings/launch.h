// Sends a filled parameter struct to a back end.
#pragma once

#include "bindings/tensor.h"
#include "cpu/kernels.h"
#include "cpu/runtime.h"
#include "cuda/kernels.h"

namespace ptr_fast::bindings {

const cpu::Kernels& active_kernels();

// Workspaces are tensors, so that they share torch's cache, count in its statistics and work in CUDA graphs.
class TorchAllocator final : public cuda::Allocator {
 public:
  TorchAllocator(py::handle like, py::handle byte_dtype) : like_(like), byte_dtype_(byte_dtype) {}
  Block take(int64_t bytes) const override;
  void give_back(Block block) const override;

 private:
  py::handle like_, byte_dtype_;
};

// Where a call runs, from ptr_fast.ops.dispatch.launch_site: a thread count, or a tuple for CUDA.
class Site {
 public:
  explicit Site(py::handle site) : site_(site), on_cuda_(PyTuple_Check(site.ptr())) {}

  // A result that Python has just allocated.
  Tensor output(py::handle tensor_or_none) const {
    Tensor tensor(tensor_or_none);
    if (tensor.data && !on_cuda_)
      cpu::advise_huge_pages(tensor.data, tensor.elements() * size_of(tensor.dtype));
    return tensor;
  }

  template <class Params>
  void launch(void (*cpu::Kernels::*kernel)(const Params&, int), const Params& params) const {
    const auto run = active_kernels().*kernel;
    const int threads = site_.cast<int>();
    const cpu::Interruptible interruptible([] {
      py::gil_scoped_acquire acquire;
      if (PyErr_CheckSignals()) throw py::error_already_set();
    });
    py::gil_scoped_release release;
    run(params, threads);
  }

  // This only queues work, and keeps the GIL for the allocator.
  template <class Params>
  void launch(void (*kernel)(const Params&, const cuda::Stream&), const Params& params) const {
    const auto [device, stream, like, byte_dtype] =
        site_.cast<std::tuple<int, uintptr_t, py::handle, py::handle>>();
    const TorchAllocator allocator(like, byte_dtype);
    kernel(params, cuda::Stream(device, reinterpret_cast<void*>(stream), allocator));
  }

  template <class CpuKernel, class CudaKernel, class Params>
  void launch(CpuKernel cpu_kernel, CudaKernel cuda_kernel, const Params& params) const {
    on_cuda_ ? launch(cuda_kernel, params) : launch(cpu_kernel, params);
  }

 private:
  py::handle site_;
  bool on_cuda_;
};

}  // namespace ptr_fast::bindings
