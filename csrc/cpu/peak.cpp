// The processor's peak rate for the functions that bound the kernels, with nothing else in the loop.
#include "cpu/entry_points.h"
#include "cpu/simd/math.h"
#include "cpu/threads.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {
namespace {

// The inputs are in the first-level cache, and no result waits for another.
template <class Function>
void repeat(int64_t count, Function function) {
  constexpr int64_t kCount = 1024;
  alignas(64) float x[kCount], y[kCount];
  for (int64_t i = 0; i < kCount; ++i) x[i] = 1 + static_cast<float>(i) / kCount;
  for (int64_t done = 0; done < count; done += kCount) {
    for (int64_t i = 0; i < kCount; i += 4 * kLanes) {
      Vec results[4];
      for (int k = 0; k < 4; ++k) results[k] = function(load(x + i + k * kLanes));
      for (int k = 0; k < 4; ++k) store(y + i + k * kLanes, results[k]);
    }
    asm volatile("" : : "r"(x), "r"(y) : "memory");
  }
}

}  // namespace

void peak(const PeakParams& p, int threads) {
  for_parts(threads, threads, [&](int) {
    const int64_t count = p.count / threads;
    if (p.function == PeakParams::kDivision)
      repeat(count, [](Vec x) PTR_FAST_LAMBDA { return quotient(splat(3), x); });
    if (p.function == PeakParams::kExp) repeat(count, [](Vec x) PTR_FAST_LAMBDA { return exp(x); });
    if (p.function == PeakParams::kTanh) repeat(count, [](Vec x) PTR_FAST_LAMBDA { return tanh(x); });
  });
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
