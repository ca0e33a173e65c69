// The extension with two emulated devices, which Python sees as instruction sets.
#include <sanitizer/asan_interface.h>

#include <cstring>

#include "bindings/launch.h"
#include "scheduler.h"

namespace ptr_fast {
namespace {

// The small one makes workers loop and calls take several chunks. The large one splits work as an H100 does,
// and runs its threads in the opposite order.
const cpu::Kernels kSmall = {"emulated-small"}, kLarge = {"emulated-large"};

}  // namespace

const cpu::Kernels* const* cpu::supported_kernels() {
  static const Kernels* const devices[] = {&kSmall, &kLarge, nullptr};
  return devices;
}

const char* cuda::architectures() { return "emulated"; }

cuda::Stream::Stream(int, void* handle, const Allocator& allocator) : handle(handle), allocator(allocator) {
  const bool large = &bindings::active_kernels() == &kLarge;
  emulator::state.backwards = large;
  processors = large ? 132 : 1;
  if (!large) chunk_scores = 4096;
}

cuda::Stream::~Stream() = default;

void cuda::Stream::zero(void* data, int64_t bytes) const { std::memset(data, 0, bytes); }

namespace bindings {
void bind_instruction_sets(py::module_& module);
void bind_attend(py::module_& module);
void bind_softmax(py::module_& module);
void bind_search(py::module_& module);
void bind_cuda(py::module_& module);
}  // namespace bindings
}  // namespace ptr_fast

PYBIND11_MODULE(_C, module) {
  using namespace ptr_fast::bindings;
  for (const auto bind : {bind_instruction_sets, bind_attend, bind_softmax, bind_search, bind_cuda})
    bind(module);
  // Empty tensors point at host memory, which a real device cannot read.
  __asan_poison_memory_region(Tensor(pybind11::module_::import("torch").attr("empty")(0)).data, 64);
  module.def("drop_barrier", [](const std::string& file, int line) {
    emulator::state.dropped_file = file, emulator::state.dropped_line = line;
  });
}
