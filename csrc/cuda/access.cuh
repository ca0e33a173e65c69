// Reading and writing operands of any dtype and stride. The dtype is a run-time value, so one kernel serves all
// of them; each function branches on it once for a batch of accesses, which are then in flight together.
#pragma once

#include "cuda/math.cuh"

namespace ptr_fast::cuda {

// Scratch memory that lasts until the end of its scope.
template <class T>
class Workspace {
 public:
  Workspace(const Stream& stream, int64_t count)
      : allocator_(stream.allocator), block_(count ? allocator_.take(count * sizeof(T)) : Allocator::Block{}) {}
  Workspace(const Workspace&) = delete;
  ~Workspace() {
    if (block_.data) allocator_.give_back(block_);
  }
  T* data() const { return static_cast<T*>(block_.data); }

 private:
  const Allocator& allocator_;
  const Allocator::Block block_;
};

// Whether runs of `count` elements, `stride` apart, can be moved in aligned fours. Runs start `pitch` apart.
inline bool is_packed(const Operand& operand, int64_t count, int64_t stride, int64_t pitch = 0) {
  if (!operand.data) return true;
  int64_t steps = count | pitch;
  for (const int64_t step : operand.grid_stride) steps |= step;
  return stride == 1 && steps % 4 == 0 &&
         reinterpret_cast<uintptr_t>(operand.data) % (4 * size_of(operand.dtype)) == 0;
}

// A row's coordinates. Three stay in registers; grids with more are rare, and divide again for each operand.
class Place {
 public:
  PTR_FAST_DEVICE Place(const Grid& grid, uint64_t row) : grid_(grid), row_(row) {
#pragma unroll 1
    for (int d = grid.rank - 1; d > 2; --d) row /= grid.size[d];
    if (grid.rank > 2) along_[2] = take(row, grid.size[2]);
    if (grid.rank > 1) along_[1] = take(row, grid.size[1]);
    along_[0] = row;
  }

  PTR_FAST_DEVICE int64_t in(const Operand& operand) const {
    const int64_t* stride = operand.grid_stride;
    int64_t offset = along_[0] * stride[0] + along_[1] * stride[1] + along_[2] * stride[2];
    uint64_t rest = row_;
#pragma unroll 1
    for (int d = grid_.rank - 1; d > 2; --d) offset += take(rest, grid_.size[d]) * stride[d];
    return offset;
  }

  // Splits off a number's last digit.
  template <class T>
  static PTR_FAST_DEVICE T take(T& number, std::enable_if_t<true, T> base) {
    const T whole = number;
    number /= base;
    return whole - number * base;
  }

 private:
  const Grid& grid_;
  uint64_t row_;
  int64_t along_[3] = {};
};

template <class T>
struct alignas(4 * sizeof(T)) Four {
  T at[4];
  PTR_FAST_DEVICE T& operator[](int i) { return at[i]; }
  PTR_FAST_DEVICE T operator[](int i) const { return at[i]; }
};
using Quad = Four<float>;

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

// Where an element lies, and whether there is one. Absent elements read as 0 and are not written.
struct Spot {
  int64_t offset;
  bool present;
};

// put(i, the element at spot(i)), for i below kCount.
template <int kCount, class Spots, class Put>
PTR_FAST_DEVICE void load_each(const Operand& from, Spots spot, Put put) {
  if (from.dtype == DType::kFloat32) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) put(i, spot(i).present ? data_of<float>(from)[spot(i).offset] : 0.0f);
    return;
  }
  uint16_t bits[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) bits[i] = spot(i).present ? data_of<uint16_t>(from)[spot(i).offset] : 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    put(i, from.dtype == DType::kBFloat16 ? from_bfloat16(bits[i]) : from_float16(bits[i]));
  }
}

template <int kCount, class Spots>
PTR_FAST_DEVICE void load_each(float (&to)[kCount], const Operand& from, Spots spot) {
  load_each<kCount>(from, spot, [&](int i, float x) { to[i] = x; });
}

PTR_FAST_DEVICE float load_one(const Operand& from, int64_t offset, bool present = true) {
  float x[1];
  load_each(x, from, [&](int) { return Spot{offset, present}; });
  return x[0];
}

template <int kCount, class Spots, class Get>
PTR_FAST_DEVICE void store_each(const Operand& to, Spots spot, Get get) {
  if (to.dtype == DType::kFloat32) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (spot(i).present) data_of<float>(to)[spot(i).offset] = get(i);
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const uint16_t bits = to.dtype == DType::kBFloat16 ? to_bfloat16(get(i)) : to_float16(get(i));
    if (spot(i).present) data_of<uint16_t>(to)[spot(i).offset] = bits;
  }
}

PTR_FAST_DEVICE void store_one(const Operand& to, int64_t offset, float x) {
  store_each<1>(to, [&](int) { return Spot{offset, true}; }, [&](int) { return x; });
}

// spot(i, e) is element e of quad i. If the operand is packed, each quad is one access, at spot(i, 0).
template <int kCount, class Spots>
PTR_FAST_DEVICE void load_quads(Quad (&to)[kCount], const Operand& from, bool packed, Spots spot) {
  if (!packed) {
    load_each<4 * kCount>(
        from, [&](int i) { return spot(i / 4, i % 4); }, [&](int i, float x) { to[i / 4][i % 4] = x; });
  } else if (from.dtype == DType::kFloat32) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Spot at = spot(i, 0);
      float4 x = {};
      if (at.present) x = *reinterpret_cast<const float4*>(data_of<float>(from) + at.offset);
      to[i] = {x.x, x.y, x.z, x.w};
    }
  } else {
    uint2 bits[kCount] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Spot at = spot(i, 0);
      if (at.present) bits[i] = *reinterpret_cast<const uint2*>(data_of<uint16_t>(from) + at.offset);
    }
    const auto widen = [&](auto convert) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        to[i] = {convert(bits[i].x), convert(bits[i].x >> 16), convert(bits[i].y), convert(bits[i].y >> 16)};
      }
    };
    from.dtype == DType::kBFloat16 ? widen([](uint32_t x) { return from_bfloat16(x); })
                                   : widen([](uint32_t x) { return from_float16(x); });
  }
}

template <int kCount, class Spots>
PTR_FAST_DEVICE void store_quads(const Operand& to, bool packed, const Quad (&from)[kCount], Spots spot) {
  if (!packed) {
    store_each<4 * kCount>(
        to, [&](int i) { return spot(i / 4, i % 4); }, [&](int i) { return from[i / 4][i % 4]; });
  } else if (to.dtype == DType::kFloat32) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Spot at = spot(i, 0);
      const float4 x = {from[i][0], from[i][1], from[i][2], from[i][3]};
      if (at.present) *reinterpret_cast<float4*>(data_of<float>(to) + at.offset) = x;
    }
  } else {
    const auto narrow = [&](auto convert) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const Spot at = spot(i, 0);
        const uint2 bits = {convert(from[i][0]) | convert(from[i][1]) << 16,
                            convert(from[i][2]) | convert(from[i][3]) << 16};
        if (at.present) *reinterpret_cast<uint2*>(data_of<uint16_t>(to) + at.offset) = bits;
      }
    };
    to.dtype == DType::kBFloat16 ? narrow([](float x) -> uint32_t { return to_bfloat16(x); })
                                 : narrow([](float x) -> uint32_t { return to_float16(x); });
  }
}

// body(i, e) for every element of kCount quads.
template <int kCount, class Body>
PTR_FAST_DEVICE void for_elements(Body body) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) body(i / 4, i % 4);
}

}  // namespace ptr_fast::cuda
