// CUDA C++, as far as the kernels use it, in plain C++. It takes the place of csrc/cuda/platform.cuh.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>

#include "cuda/kernels.h"
#include "scheduler.h"

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define PTR_FAST_DEVICE inline
#define PTR_FAST_ANYWHERE inline
#define PTR_FAST_IN_BLOCK(name, ...) \
  static char name##_declaration;    \
  auto& name = emulator::shared<__VA_ARGS__>(&name##_declaration)

#define threadIdx emulator::state.thread
#define blockIdx emulator::state.block
#define blockDim emulator::state.block_size
#define gridDim emulator::state.grid_size
#define __syncthreads() void(emulator::block_barrier(false, __FILE__, __LINE__))
#define __syncthreads_or(vote) emulator::block_barrier(vote, __FILE__, __LINE__)
#define __syncwarp() emulator::warp_barrier(__FILE__, __LINE__)

struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(8) uint2 {
  unsigned x, y;
};

namespace emulator {

template <class T>
T& shared(const void* declaration) {
  return *static_cast<T*>(shared_memory(declaration, sizeof(T)));
}

template <class To, class From>
To bits_as(From from) {
  To to{};
  std::memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
  return to;
}

inline int lane() { return state.thread.x % 32; }

template <class T>
T from_lane(T mine, int source) {
  return bits_as<T>(exchange(bits_as<uint64_t>(mine))[source]);
}

// The hardware's approximations flush denormals and are off by up to `ulps`, so these are too. Powers of two,
// which the hardware gets exactly, stay.
inline float roughly(float exact, int ulps) {
  const uint32_t bits = bits_as<uint32_t>(exact);
  if (!std::isnormal(exact)) return std::isfinite(exact) ? std::copysign(0.0f, exact) : exact;
  if (bits % (1 << 23) == 0) return exact;
  return bits_as<float>(bits + (bits * 0x9e3779b1 >> 16) % (2 * ulps + 1) - ulps);
}

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

}  // namespace emulator

// The kernels always name all 32 lanes.
template <class T>
T __shfl_sync(unsigned, T x, int source, int width = 32) {
  return emulator::from_lane(x, emulator::lane() / width * width + source % width);
}
template <class T>
T __shfl_xor_sync(unsigned, T x, int distance) {
  return emulator::from_lane(x, emulator::lane() ^ distance);
}
template <class T>
T __shfl_up_sync(unsigned, T x, int distance) {
  return emulator::from_lane(x, emulator::lane() - (emulator::lane() >= distance ? distance : 0));
}
inline unsigned __ballot_sync(unsigned, int vote) {
  const uint64_t* votes = emulator::exchange(vote != 0);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane] << lane;
  return ballot;
}

template <class T, class U>
T atomicAdd(T* at, U x) {
  const T before = *at;
  return *at += x, before;
}
template <class T, class U>
T atomicOr(T* at, U x) {
  const T before = *at;
  return *at |= x, before;
}
template <class T>
T atomicMax(T* at, T x) {
  const T before = *at;
  return *at = x > before ? x : before, before;
}

inline unsigned __float_as_uint(float x) { return emulator::bits_as<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return emulator::bits_as<float>(x); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline long long __double2ll_rn(double x) { return std::llrint(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }

namespace ptr_fast::cuda {

inline float rough_exp2(float x) { return emulator::roughly(std::exp2(x), 2); }
inline float rough_inverse(float x) { return emulator::roughly(1 / x, 1); }
inline float from_float16(uint16_t bits) { return emulator::bits_as<emulator::Half>(bits); }
inline uint16_t to_float16(float x) { return emulator::bits_as<uint16_t>(static_cast<emulator::Half>(x)); }

template <class... Arguments>
void launch(const Stream&, void (*kernel)(Arguments...), int64_t blocks, int threads,
            std::enable_if_t<true, Arguments>... arguments) {
  static_assert((sizeof(Arguments) + ...) <= 4096, "CUDA limits the size of a kernel's arguments");
  if (blocks) emulator::run(blocks, threads, [&] { kernel(arguments...); });
}

}  // namespace ptr_fast::cuda
