// All that the kernels need beyond plain CUDA C++. The tests' emulator replaces this file and platform.cu.
#pragma once

#include <type_traits>

#include "cuda/kernels.h"

#define PTR_FAST_DEVICE __device__ __forceinline__
#define PTR_FAST_ANYWHERE __host__ __device__ __forceinline__
// Declares a variable in the block's shared memory: PTR_FAST_IN_BLOCK(tile, float[8][32]).
#define PTR_FAST_IN_BLOCK(name, ...) __shared__ __align__(16)::ptr_fast::cuda::Same<__VA_ARGS__> name

namespace ptr_fast::cuda {

template <class T>
using Same = T;

// To 2 units in the last place.
PTR_FAST_DEVICE float rough_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// To 1 unit in the last place, and 0 past 2^126.
PTR_FAST_DEVICE float rough_inverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

PTR_FAST_DEVICE float from_float16(uint16_t bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

PTR_FAST_DEVICE uint16_t to_float16(float x) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

void enqueue(const Stream& stream, const void* kernel, int64_t blocks, int threads, void** arguments);

template <class... Arguments>
void launch(const Stream& stream, void (*kernel)(Arguments...), int64_t blocks, int threads,
            std::enable_if_t<true, Arguments>... arguments) {
  void* addresses[] = {&arguments...};
  if (blocks) enqueue(stream, reinterpret_cast<const void*>(kernel), blocks, threads, addresses);
}

}  // namespace ptr_fast::cuda
