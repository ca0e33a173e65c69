#include <stdexcept>
#include <string>

#include "cuda/platform.cuh"

namespace ptr_fast::cuda {
namespace {

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::string message = std::string("ptr_fast could not run its CUDA kernels: ") + cudaGetErrorString(error);
  if (error == cudaErrorNoKernelImageForDevice) {
    message += std::string(". They were built for ") + architectures() +
               "; reinstall with this GPU's architecture in TORCH_CUDA_ARCH_LIST";
  } else if (error == cudaErrorInsufficientDriver || error == cudaErrorUnsupportedPtxVersion) {
    message += ". They were built with CUDA " + std::to_string(CUDART_VERSION / 1000) + "." +
               std::to_string(CUDART_VERSION % 1000 / 10) +
               "; reinstall with an nvcc that the driver supports";
  }
  throw std::runtime_error(message);
}

}  // namespace

const char* architectures() { return PTR_FAST_CUDA_ARCHITECTURES; }

Stream::Stream(int device, void* handle, const Allocator& allocator) : handle(handle), allocator(allocator) {
  int current;
  check(cudaGetDevice(&current));
  check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
  if (current == device) return;
  check(cudaSetDevice(device));
  previous_device_ = current;
}

Stream::~Stream() {
  if (previous_device_ >= 0) cudaSetDevice(previous_device_);
}

void Stream::zero(void* data, int64_t bytes) const {
  if (bytes) check(cudaMemsetAsync(data, 0, bytes, static_cast<cudaStream_t>(handle)));
}

void enqueue(const Stream& stream, const void* kernel, int64_t blocks, int threads, void** arguments) {
  if (blocks > INT32_MAX) throw std::length_error("the tensors are too large for one CUDA launch");
  check(cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(blocks)), dim3(threads), arguments, 0,
                         static_cast<cudaStream_t>(stream.handle)));
}

}  // namespace ptr_fast::cuda
