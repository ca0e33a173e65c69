// The vector type that every kernel is written over. The build sets PTR_FAST_ISA (a namespace),
// PTR_FAST_LANES and at most one of PTR_FAST_AVX512, PTR_FAST_AVX2 and PTR_FAST_NEON. Only this folder may
// name an instruction.
#pragma once

#include "core/operand.h"

#if defined(PTR_FAST_AVX512) || defined(PTR_FAST_AVX2)
#include <immintrin.h>
#elif defined(PTR_FAST_NEON)
#include <arm_neon.h>
#endif

#define PTR_FAST_INLINE inline __attribute__((always_inline))
#define PTR_FAST_LAMBDA __attribute__((always_inline))

namespace ptr_fast::cpu::PTR_FAST_ISA {

constexpr int kLanes = PTR_FAST_LANES;
constexpr float kInf = __builtin_inff();

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));  // also what comparisons give: -1 or 0
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef float Quad __attribute__((vector_size(16)));

template <class T>
constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}
template <class T>
constexpr T larger(T a, T b) {
  return a < b ? b : a;
}
constexpr int64_t divide_up(int64_t n, int64_t by) { return (n + by - 1) / by; }
constexpr int64_t round_up(int64_t n, int64_t to) { return divide_up(n, to) * to; }

template <class T>
PTR_FAST_INLINE T load_as(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}
template <class To, class From>
PTR_FAST_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  return load_as<To>(&from);
}

// Unlike memcpy, a store through this type cannot alias pointers and sizes, so loops keep those in registers.
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4)));
PTR_FAST_INLINE Vec load(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
PTR_FAST_INLINE void store(float* to, Vec x) { *reinterpret_cast<UnalignedVec*>(to) = x; }
PTR_FAST_INLINE Vec splat(float x) { return x - Vec{}; }

PTR_FAST_INLINE Ints lane_numbers() {
  static constexpr int32_t kNumbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load_as<Ints>(kNumbers);
}

// The first `count` lanes, and zeros. Touches no memory beyond them.
PTR_FAST_INLINE Vec load_first(const float* from, int count) {
#if defined(PTR_FAST_AVX512)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1u << count) - 1), from);
#elif defined(PTR_FAST_AVX2)
  return _mm256_maskload_ps(from, bit_cast<__m256i>(lane_numbers() < count));
#else
  Vec x{};
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) x[i] = from[i];
  }
  return x;
#endif
}

PTR_FAST_INLINE void store_first(float* to, Vec x, int count) {
#if defined(PTR_FAST_AVX512)
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1u << count) - 1), x);
#else
  // AVX2's masked store is slower than this on AMD processors.
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) to[i] = x[i];
  }
#endif
}

// Both keep a NaN in x. The bound must be a number.
PTR_FAST_INLINE Vec at_most(Vec x, Vec bound) {
#if defined(PTR_FAST_AVX512)
  return _mm512_min_ps(bound, x);
#elif defined(PTR_FAST_AVX2)
  return _mm256_min_ps(bound, x);
#elif defined(PTR_FAST_NEON)
  return vminq_f32(bound, x);
#else
  return bound < x ? bound : x;
#endif
}

PTR_FAST_INLINE Vec at_least(Vec x, Vec bound) {
#if defined(PTR_FAST_AVX512)
  return _mm512_max_ps(bound, x);
#elif defined(PTR_FAST_AVX2)
  return _mm256_max_ps(bound, x);
#elif defined(PTR_FAST_NEON)
  return vmaxq_f32(bound, x);
#else
  return bound > x ? bound : x;
#endif
}

// A running maximum that passes over NaN in x.
PTR_FAST_INLINE Vec raise_to(Vec maximum, Vec x) {
#if defined(PTR_FAST_NEON)
  return vmaxnmq_f32(maximum, x);
#else
  return at_least(maximum, x);
#endif
}

// numerator / denominator for a denominator from 1 to inf.
PTR_FAST_INLINE Vec quotient(Vec numerator, Vec denominator) {
#if defined(PTR_FAST_AVX512)
  // A 16-lane division takes 11 cycles on Intel processors; the 14-bit reciprocal and a Newton step take 4.
  denominator = at_most(denominator, splat(1e37f));
  const Vec estimate = _mm512_rcp14_ps(denominator), first = numerator * estimate;
  return first + estimate * (numerator - first * denominator);
#else
  return numerator / denominator;
#endif
}

// Bit i is set where lane i of a comparison holds.
PTR_FAST_INLINE uint32_t lanes_where(Ints holds) {
#if defined(PTR_FAST_AVX512)
  return _mm512_movepi32_mask(bit_cast<__m512i>(holds));
#elif defined(PTR_FAST_AVX2)
  return _mm256_movemask_ps(bit_cast<__m256>(holds));
#elif defined(PTR_FAST_NEON)
  return vaddvq_s32(holds & Ints{1, 2, 4, 8});
#else
  uint32_t bits = 0;
  for (int i = 0; i < kLanes; ++i) bits |= holds[i] & (1u << i);
  return bits;
#endif
}

// Holds in the lanes whose byte is not zero.
PTR_FAST_INLINE Ints load_flags(const uint8_t* from) {
#if defined(PTR_FAST_AVX512)
  return bit_cast<Ints>(_mm512_cvtepu8_epi32(load_as<__m128i>(from))) > 0;
#elif defined(PTR_FAST_AVX2)
  return bit_cast<Ints>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load_as<int64_t>(from)))) > 0;
#else
  if constexpr (kLanes == 4) {
    const Bits all = load_as<uint32_t>(from) + Bits{};
    return (all & (0xffu << 8 * bit_cast<Bits>(lane_numbers()))) != 0;
  }
  Ints flags;
  for (int i = 0; i < kLanes; ++i) flags[i] = from[i];
  return flags > 0;
#endif
}

PTR_FAST_INLINE Vec magnitude(Vec x) { return bit_cast<Vec>(bit_cast<Ints>(x) & 0x7fffffff); }

// Folds the lanes down to four with `combine`.
template <class Combine>
PTR_FAST_INLINE Quad fold_to_quad(Vec x, Combine combine) {
#if PTR_FAST_LANES == 4
  (void)combine;
  return x;
#else
  const Quad folded = combine(Quad{x[0], x[1], x[2], x[3]}, Quad{x[4], x[5], x[6], x[7]});
#if PTR_FAST_LANES == 8
  return folded;
#else
  return combine(folded, combine(Quad{x[8], x[9], x[10], x[11]}, Quad{x[12], x[13], x[14], x[15]}));
#endif
#endif
}

PTR_FAST_INLINE float sum_of(Vec x) {
  const Quad q = fold_to_quad(x, [](Quad a, Quad b) { return a + b; });
  return (q[0] + q[2]) + (q[1] + q[3]);
}

PTR_FAST_INLINE float max_of(Vec x) {
  const Quad q = fold_to_quad(x, [](Quad a, Quad b) { return a > b ? a : b; });
  return larger(larger(q[0], q[2]), larger(q[1], q[3]));
}

// The lane sums of four vectors, for little more than the price of one.
PTR_FAST_INLINE Quad sums_of(const Vec (&x)[4]) {
#if defined(PTR_FAST_AVX2)
  const Vec ab = _mm256_unpacklo_ps(x[0], x[1]) + _mm256_unpackhi_ps(x[0], x[1]);
  const Vec cd = _mm256_unpacklo_ps(x[2], x[3]) + _mm256_unpackhi_ps(x[2], x[3]);
  const Vec all = _mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xee);
  return _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1);
#else
  const auto add = [](Quad a, Quad b) { return a + b; };
  const Quad a = fold_to_quad(x[0], add), b = fold_to_quad(x[1], add);
  const Quad c = fold_to_quad(x[2], add), d = fold_to_quad(x[3], add);
  const Quad ab = Quad{a[0], b[0], a[1], b[1]} + Quad{a[2], b[2], a[3], b[3]};
  const Quad cd = Quad{c[0], d[0], c[1], d[1]} + Quad{c[2], d[2], c[3], d[3]};
  return Quad{ab[0], ab[1], cd[0], cd[1]} + Quad{ab[2], ab[3], cd[2], cd[3]};
#endif
}

PTR_FAST_INLINE void transpose(Quad (&x)[4]) {
  const auto low = [](Quad a, Quad b) { return Quad{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Quad a, Quad b) { return Quad{a[2], b[2], a[3], b[3]}; };
  const Quad a = low(x[0], x[2]), b = low(x[1], x[3]), c = high(x[0], x[2]), d = high(x[1], x[3]);
  x[0] = low(a, b), x[1] = high(a, b), x[2] = low(c, d), x[3] = high(c, d);
}

// How a loop body reaches memory that is not padded: whole vectors, then a partial one.
struct WholeVector {
  PTR_FAST_INLINE Vec load(const float* from) const { return PTR_FAST_ISA::load(from); }
  PTR_FAST_INLINE void store(float* to, Vec x) const { PTR_FAST_ISA::store(to, x); }
  PTR_FAST_INLINE Vec only(Vec x, float) const { return x; }
};

struct PartialVector {
  int count;
  PTR_FAST_INLINE Vec load(const float* from) const { return load_first(from, count); }
  PTR_FAST_INLINE void store(float* to, Vec x) const { store_first(to, x, count); }
  PTR_FAST_INLINE Vec only(Vec x, float elsewhere) const {
    return lane_numbers() < count ? x : splat(elsewhere);
  }
};

// Calls body(i, lanes) for each vector in [begin, end).
template <class Body>
PTR_FAST_INLINE void for_vectors(int64_t begin, int64_t end, Body body) {
  int64_t i = begin;
  for (; i + kLanes <= end; i += kLanes) body(i, WholeVector{});
  if (i < end) body(i, PartialVector{static_cast<int>(end - i)});
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
