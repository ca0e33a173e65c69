// Whole vectors of bfloat16 and float16 to and from float32, rounding to nearest even.
#pragma once

#include "cpu/simd/vec.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

typedef uint16_t Halves __attribute__((vector_size(2 * kLanes)));

PTR_FAST_INLINE Bits widen(Halves x) {
#if defined(PTR_FAST_AVX512)
  return bit_cast<Bits>(_mm512_cvtepu16_epi32(bit_cast<__m256i>(x)));
#elif defined(PTR_FAST_AVX2)
  return bit_cast<Bits>(_mm256_cvtepu16_epi32(bit_cast<__m128i>(x)));
#else
  return __builtin_convertvector(x, Bits);
#endif
}

struct BFloat16 {
  static PTR_FAST_INLINE Vec to_float(Halves x) { return bit_cast<Vec>(widen(x) << 16); }

  static PTR_FAST_INLINE Halves from_float(Vec x) {
    const Bits bits = bit_cast<Bits>(x), rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    return __builtin_convertvector(x == x ? rounded : Bits{} + 0x7fc0, Halves);
  }
};

struct Float16 {
  static PTR_FAST_INLINE Vec to_float(Halves x) {
#if defined(PTR_FAST_AVX512)
    return _mm512_cvtph_ps(bit_cast<__m256i>(x));
#elif defined(PTR_FAST_AVX2)
    return _mm256_cvtph_ps(bit_cast<__m128i>(x));
#elif defined(PTR_FAST_NEON)
    return vcvt_f32_f16(bit_cast<float16x4_t>(x));
#else
    const Bits bits = widen(x), size = bits & 0x7fff;
    const Bits subnormal = bit_cast<Bits>(__builtin_convertvector(bit_cast<Ints>(size), Vec) * 0x1p-24f);
    const Bits rebiased = (size << 13) + (112u << 23);
    const Bits result = size < 0x400 ? subnormal : (size < 0x7c00 ? rebiased : rebiased | 0x7f800000);
    return bit_cast<Vec>(result | (bits & 0x8000) << 16);
#endif
  }

  static PTR_FAST_INLINE Halves from_float(Vec x) {
#if defined(PTR_FAST_AVX512)
    return bit_cast<Halves>(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(PTR_FAST_AVX2)
    return bit_cast<Halves>(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(PTR_FAST_NEON)
    return bit_cast<Halves>(vcvt_f16_f32(x));
#else
    const Vec size = magnitude(x);
    const Bits bits = bit_cast<Bits>(size);
    // The last place of 0.5 is worth 2^-24, the step between subnormals, so the addition does the rounding.
    const Bits subnormal = bit_cast<Bits>(size + 0.5f) - bit_cast<uint32_t>(0.5f);
    const Bits normal = (bits - (112u << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
    const Bits special = x == x ? Bits{} + 0x7c00 : Bits{} + 0x7e00;
    const Bits result = size < 0x1p-14f ? subnormal : (size < 65520.0f ? normal : special);
    return __builtin_convertvector(result | ((bit_cast<Bits>(x) >> 16) & 0x8000), Halves);
#endif
  }
};

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
