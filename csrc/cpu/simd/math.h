// exp, log and tanh over vectors. The polynomials are minimax fits on the ranges that their comments give.
#pragma once

#include "cpu/simd/vec.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

constexpr float kLn2 = 0.69314718056f;
constexpr float kLog2e = 1.44269504089f;

// Adding this rounds to an integer n and leaves n + 127, the exponent field of 2^n, in the low bits.
constexpr float kRounder = 12582912.0f + 127;
PTR_FAST_INLINE Vec power_of_two(Vec rounded) { return bit_cast<Vec>(bit_cast<Bits>(rounded) << 23); }

// e^x to 1e-7 for x up to 88. Exactly 0 from -88 down, and NaN for NaN.
PTR_FAST_INLINE Vec exp(Vec x) {
  x = at_least(x, splat(-88.0f));
  const Vec rounded = x * kLog2e + kRounder, n = rounded - kRounder;
  const Vec r = (x - n * 0.693359375f) + n * 2.12194440e-4f;  // ln 2 in two parts, the first with few bits
  // (e^r - 1 - r) / r² for |r| <= ln(2) / 2
  const Vec p = (((0.0013814613f * r + 0.00836871f) * r + 0.04166839f) * r + 0.16666521f) * r + 0.49999994f;
  return ((p * r + 1.0f) * r + 1.0f) * power_of_two(rounded);
}

// For normal positive x; NaN for NaN.
PTR_FAST_INLINE Vec log(Vec x) {
  const Ints exponent = (bit_cast<Ints>(magnitude(x)) - bit_cast<int32_t>(0.70710678f)) >> 23;
  const Vec mantissa = bit_cast<Vec>(bit_cast<Bits>(x) - (bit_cast<Bits>(exponent) << 23));
  const Vec s = (mantissa - 1.0f) / (mantissa + 1.0f), z = s * s;  // log(mantissa) = 2 atanh(s), |s| < 0.172
  const Vec series = ((((2.0f / 9) * z + 2.0f / 7) * z + 2.0f / 5) * z + 2.0f / 3) * z + 2.0f;
  return x == x ? __builtin_convertvector(exponent, Vec) * kLn2 + s * series : x;
}

struct ExpOfTwice {
  Vec less_one, whole;
};

// e^{2x} - 1 and e^{2x}, each to its own relative accuracy, with x held within ±`reach`.
PTR_FAST_INLINE ExpOfTwice exp_of_twice(Vec x, float reach = 20) {
  x = at_most(at_least(x, splat(-reach)), splat(reach));
  const Vec rounded = x * (2 * kLog2e) + kRounder, scale = power_of_two(rounded);
  const Vec r = x - (rounded - kRounder) * (kLn2 / 2);
  // (e^{2r} - 1) / r for |r| <= ln(2) / 4
  const Vec p = (((0.26666626f * r + 0.6700018f) * r + 1.3333548f) * r + 1.9999751f) * r + 2.0f;
  return {(scale * r) * p + (scale - 1.0f), (scale * r) * p + scale};
}
PTR_FAST_INLINE Vec expm1_of_twice(Vec x) { return exp_of_twice(x, 10).less_one; }

// m / (m + 2) with m = e^{2x} - 1, which keeps its relative accuracy near 0 and reaches exactly ±1.
PTR_FAST_INLINE Vec tanh_given(Vec m) { return quotient(m, m + 2.0f); }
PTR_FAST_INLINE Vec tanh(Vec x) { return tanh_given(expm1_of_twice(x)); }

// Near saturation, 1 - tanh² is mostly rounding. This slope is not, which matters where large features
// multiply it.
struct TanhAndSlope {
  Vec tanh, slope;
};
PTR_FAST_INLINE TanhAndSlope tanh_and_slope_given(ExpOfTwice e) {
  const Vec inverse = quotient(splat(1), e.less_one + 2.0f);
  return {e.less_one * inverse, (e.whole * inverse) * (4.0f * inverse)};
}

PTR_FAST_INLINE Vec sigmoid(Vec x) { return 0.5f * tanh(0.5f * x) + 0.5f; }

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
