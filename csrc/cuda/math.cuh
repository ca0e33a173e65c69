// Arithmetic, and reductions over the lanes of a warp.
#pragma once

#include <cmath>

#include "cuda/platform.cuh"

namespace ptr_fast::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;
constexpr float kInf = INFINITY, kNan = NAN;
constexpr float kLn2 = 0.69314718056f, kLog2e = 1.44269504089f;

template <class T>
PTR_FAST_ANYWHERE T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
PTR_FAST_ANYWHERE T larger(T a, T b) {
  return a < b ? b : a;
}

PTR_FAST_ANYWHERE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The least power of two from `least` to `most` that reaches `wanted`.
PTR_FAST_ANYWHERE int power_of_two(int64_t wanted, int least, int most) {
  while (least < wanted && least < most) least *= 2;
  return least;
}

// For x up to 0, where rounding the product costs nothing that matters beside e^0.
PTR_FAST_DEVICE float exp_below_zero(float x) { return rough_exp2(x * kLog2e); }

// Near 0 the quotient cancels, and a minimax polynomial for |x| < 0.625 keeps the relative accuracy.
PTR_FAST_DEVICE float tanh_given(float x, float quotient) {
  const float square = x * x;
  const float tail =
      fmaf(square, fmaf(square, fmaf(square, 0.0151951205f, -0.0519477391f), 0.133081719f), -0.333323411f);
  return square < 0.39f ? fmaf(x * square, tail, x) : quotient;
}

PTR_FAST_DEVICE float tanh_of(float x) {
  return tanh_given(x, fmaf(-2.0f, rough_inverse(rough_exp2(x * (2 * kLog2e)) + 1.0f), 1.0f));
}

// Near saturation, 1 - tanh² is mostly rounding. This slope is not, which matters where large features
// multiply it.
PTR_FAST_DEVICE float tanh_and_slope(float x, float& slope) {
  const float small = rough_exp2(fabsf(x) * (-2 * kLog2e)), gap = 2.0f * small * rough_inverse(small + 1.0f);
  slope = gap * (2.0f - gap);
  return tanh_given(x, copysignf(1.0f - gap, x));
}

// The paired form. With D = -(1 + e^{2q} · e^{2k}) / 2, tanh(q + k) = 1 + 1 / D, and two such terms share one
// reciprocal, of D₀ · D₁. While |q| and |k| are at most kWildAbove, each |D| is under 2e29, so that product
// overflows only when both 1 / |D| are under 3e-9, and then 0 serves. Tiles with nothing over kLivelyAbove
// would lose tanh's leading digits.
constexpr float kWildAbove = 17, kLivelyAbove = 0.25f;

// e^{2x}, with the rounding of the exponent put right.
PTR_FAST_DEVICE float factor_of(float x) {
  const float exponent = __fmul_rn(x, 2 * kLog2e), power = rough_exp2(exponent);
  return fmaf(power, fmaf(x, 2 * kLog2e, -exponent) * kLn2, power);
}

// As integers, magnitudes keep their order and NaN is the largest.
PTR_FAST_DEVICE uint32_t magnitude_of(float x) { return __float_as_uint(x) & 0x7fffffff; }

// In a table of weights or of gradients for the scores, -0 marks a masked slot. Whatever its key holds, even
// NaN, must then reach no sum.
constexpr float kSkipped = -0.0f;
PTR_FAST_DEVICE bool is_skipped(float weight) { return __float_as_uint(weight) == 0x80000000; }
PTR_FAST_DEVICE float not_skipped(float weight) { return __fadd_rn(weight, 0.0f); }

struct Sum {
  template <class T>
  PTR_FAST_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {  // of floats, it ignores NaN
  PTR_FAST_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
  PTR_FAST_DEVICE uint32_t operator()(uint32_t a, uint32_t b) const { return larger(a, b); }
};

struct Either {
  PTR_FAST_DEVICE uint32_t operator()(uint32_t a, uint32_t b) const { return a | b; }
};

// Over each run of `lanes` lanes, a power of two. The whole warp must call it, and every lane gets its
// result.
template <class T, class Combine>
PTR_FAST_DEVICE T over_lanes(T x, Combine combine, int lanes = kWarp) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    if (distance < lanes) x = combine(x, __shfl_xor_sync(kAllLanes, x, distance));
  }
  return x;
}

}  // namespace ptr_fast::cuda
