// Stands in for the back end in a build without CUDA. No Stream can be made, so no kernel can be reached.
#include <stdexcept>

#include "cuda/kernels.h"

namespace ptr_fast::cuda {

const char* architectures() { return nullptr; }

Stream::Stream(int, void* handle, const Allocator& allocator) : handle(handle), allocator(allocator) {
  throw std::runtime_error(
      "this build of ptr_fast has no CUDA kernels. Move the tensors to the CPU, or put nvcc on the PATH and "
      "build again from ptr_fast's source folder: PTR_FAST_CUDA=1 pip install --force-reinstall --no-deps .");
}
Stream::~Stream() = default;

void attend(const AttendParams&, const Stream&) {}
void attend_backward(const AttendParams&, const Stream&) {}
void prepare_keys(const PrepareKeysParams&, const Stream&) {}
void softmax(const SoftmaxParams&, const Stream&) {}
void softmax_backward(const SoftmaxParams&, const Stream&) {}
void sample(const SampleParams&, const Stream&) {}
void beam_step(const BeamStepParams&, const Stream&) {}
void advance(const AdvanceParams&, const Stream&) {}

}  // namespace ptr_fast::cuda
