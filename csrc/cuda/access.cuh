// Reading and writing operands of any dtype and stride. The dtype is a run-time value, so one kernel serves
// all of them; each function branches on it once for a batch of accesses, which are then in flight together.
#pragma once

#include "cuda/layout.cuh"

namespace ptr_fast::cuda {

struct alignas(16) Quad {
  float at[4];
  PTR_FAST_DEVICE float& operator[](int i) { return at[i]; }
  PTR_FAST_DEVICE float operator[](int i) const { return at[i]; }
};

template <class T>
PTR_FAST_DEVICE T* data_of(const Operand& operand) {
  return static_cast<T*>(operand.data);
}

PTR_FAST_DEVICE float from_bfloat16(uint32_t bits) { return __uint_as_float(bits << 16); }

PTR_FAST_DEVICE uint16_t to_bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
  uint16_t rounded;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded) : "f"(x));
  return rounded;
#else
  const uint32_t bits = __float_as_uint(x);
  return x == x ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0;
#endif
}

// body(i, e) for every element of kCount quads.
template <int kCount, class Body>
PTR_FAST_DEVICE void for_elements(Body body) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) body(i / 4, i % 4);
}

// Where an element lies, and whether there is one. Absent elements read as 0 and are not written.
struct Spot {
  int64_t offset;
  bool present;
};

// The two ways to say where a batch of accesses goes. Each calls access(i, address, present), with `Unit` as
// wide as one access.
template <class Spots>
struct Scattered {
  Spots spot;

  template <class Unit, int kCount, class Element, class Access>
  PTR_FAST_DEVICE void visit(Element* data, Access access) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Spot at = spot(i);
      access(i, reinterpret_cast<Unit*>(data + at.offset), at.present);
    }
  }
};

template <class Spots>
PTR_FAST_DEVICE Scattered<Spots> scattered(Spots spot) {
  return {spot};
}

struct Run {
  int64_t offset, jump;
  int count;  // of accesses

  template <class Unit, int kCount, class Element, class Access>
  PTR_FAST_DEVICE void visit(Element* data, Access access) const {
    data += offset;
#pragma unroll
    for (int i = 0; i < kCount; ++i, data += jump) access(i, reinterpret_cast<Unit*>(data), i < count);
  }
};

template <class Element, class Unit, int kCount, class Where>
PTR_FAST_DEVICE void read(Unit (&to)[kCount], const Operand& from, const Where& where) {
  where.template visit<Unit, kCount>(data_of<Element>(from), [&](int i, const Unit* at, bool present) {
    to[i] = {};
    if (present) to[i] = *at;
  });
}

template <class Element, class Unit, int kCount, class Where>
PTR_FAST_DEVICE void write(const Operand& to, const Unit (&from)[kCount], const Where& where) {
  where.template visit<Unit, kCount>(data_of<Element>(to), [&](int i, Unit* at, bool present) {
    if (present) *at = from[i];
  });
}

// body(convert), for a 16-bit dtype.
template <class Body>
PTR_FAST_DEVICE void widening(DType dtype, Body body) {
  dtype == DType::kBFloat16 ? body([](uint32_t x) { return from_bfloat16(x); })
                            : body([](uint32_t x) { return from_float16(x); });
}

template <class Body>
PTR_FAST_DEVICE void narrowing(DType dtype, Body body) {
  dtype == DType::kBFloat16 ? body([](float x) -> uint32_t { return to_bfloat16(x); })
                            : body([](float x) -> uint32_t { return to_float16(x); });
}

template <int kCount, class Where>
PTR_FAST_DEVICE void load_each(float (&to)[kCount], const Operand& from, const Where& where) {
  if (from.dtype == DType::kFloat32) return read<float>(to, from, where);
  uint16_t bits[kCount];
  read<uint16_t>(bits, from, where);
  widening(from.dtype, [&](auto convert) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) to[i] = convert(bits[i]);
  });
}

template <int kCount, class Where>
PTR_FAST_DEVICE void store_each(const Operand& to, const float (&from)[kCount], const Where& where) {
  if (to.dtype == DType::kFloat32) return write<float>(to, from, where);
  uint16_t bits[kCount];
  narrowing(to.dtype, [&](auto convert) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) bits[i] = convert(from[i]);
  });
  write<uint16_t>(to, bits, where);
}

PTR_FAST_DEVICE float load_one(const Operand& from, int64_t offset, bool present = true) {
  float x[1];
  load_each(x, from, Run{offset, 0, present});
  return x[0];
}

PTR_FAST_DEVICE void store_one(const Operand& to, int64_t offset, float x) {
  store_each<1>(to, {x}, Run{offset, 0, 1});
}

// If the operand is packed, `quads` says where each quad lies. If not, `elements` says it of each element.
template <int kCount, class Quads, class Elements>
PTR_FAST_DEVICE void load_quads(Quad (&to)[kCount], const Operand& from, bool packed, const Quads& quads,
                                const Elements& elements) {
  if (!packed) {
    float x[4 * kCount];
    load_each(x, from, elements);
    for_elements<kCount>([&](int i, int e) { to[i][e] = x[4 * i + e]; });
  } else if (from.dtype == DType::kFloat32) {
    float4 x[kCount];
    read<float>(x, from, quads);
#pragma unroll
    for (int i = 0; i < kCount; ++i) to[i] = {x[i].x, x[i].y, x[i].z, x[i].w};
  } else {
    uint2 bits[kCount];
    read<uint16_t>(bits, from, quads);
    widening(from.dtype, [&](auto convert) {
      for_elements<kCount>(
          [&](int i, int e) { to[i][e] = convert((e < 2 ? bits[i].x : bits[i].y) >> e % 2 * 16); });
    });
  }
}

template <int kCount, class Quads, class Elements>
PTR_FAST_DEVICE void store_quads(const Operand& to, const Quad (&from)[kCount], bool packed,
                                 const Quads& quads, const Elements& elements) {
  if (!packed) {
    float x[4 * kCount];
    for_elements<kCount>([&](int i, int e) { x[4 * i + e] = from[i][e]; });
    store_each(to, x, elements);
  } else if (to.dtype == DType::kFloat32) {
    float4 x[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) x[i] = {from[i][0], from[i][1], from[i][2], from[i][3]};
    write<float>(to, x, quads);
  } else {
    uint2 bits[kCount];
    narrowing(to.dtype, [&](auto convert) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        bits[i] = {convert(from[i][0]) | convert(from[i][1]) << 16, convert(from[i][2]) | convert(from[i][3])
                                                                                              << 16};
      }
    });
    write<uint16_t>(to, bits, quads);
  }
}

// Quads of neighbouring elements, `stride` apart: start(i) is where quad i starts and how many elements are
// left from there.
struct Start {
  int64_t offset;
  int left;
};

template <class Starts>
PTR_FAST_DEVICE auto quads_at(Starts start) {
  return scattered([=](int i) { return Spot{start(i).offset, start(i).left > 0}; });
}

template <class Starts>
PTR_FAST_DEVICE auto elements_at(Starts start, int64_t stride) {
  return scattered(
      [=](int i) { return Spot{start(i / 4).offset + i % 4 * stride, i % 4 < start(i / 4).left}; });
}

template <int kCount, class Starts>
PTR_FAST_DEVICE void load_neighbours(Quad (&to)[kCount], const Operand& from, bool packed, int64_t stride,
                                     Starts start) {
  load_quads(to, from, packed, quads_at(start), elements_at(start, stride));
}

}  // namespace ptr_fast::cuda
