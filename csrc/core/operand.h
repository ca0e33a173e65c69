// How kernels see tensors. Shared by every back end; knows nothing of Python or torch.
#pragma once

#include <cstdint>

// Internal linkage, so that the linker cannot share one instruction set's copy with another.
#ifdef __CUDACC__
#define PTR_FAST_SHARED static inline __host__ __device__
#else
#define PTR_FAST_SHARED static inline
#endif

namespace ptr_fast {

using std::int32_t;
using std::int64_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

enum class DType : int32_t { kFloat32, kBFloat16, kFloat16, kFloat64, kBool, kInt32, kInt64 };

PTR_FAST_SHARED int64_t size_of(DType dtype) {
  if (dtype == DType::kBool) return 1;
  if (dtype == DType::kBFloat16 || dtype == DType::kFloat16) return 2;
  return dtype == DType::kFloat32 || dtype == DType::kInt32 ? 4 : 8;
}

constexpr int kMaxGridRank = 8;

// The leading dimensions of a problem, outermost first, without those of size 1. A row is one point in it.
struct Grid {
  int rank;
  int64_t size[kMaxGridRank];
  int64_t rows;  // the product of the sizes
};

struct Coordinates {
  int64_t along[kMaxGridRank];
};

// A tensor laid over a Grid: each row has `slots` entries of `units` elements. Strides count elements and are
// 0 where the tensor is broadcast or lacks the dimension. An absent tensor has no data.
struct Operand {
  void* data;
  DType dtype;
  int64_t grid_stride[kMaxGridRank];
  int64_t slot_stride;
  int64_t unit_stride;
};

PTR_FAST_SHARED Coordinates coordinates_of(const Grid& grid, int64_t row) {
  Coordinates at;
  for (int d = grid.rank - 1; d > 0; --d) {
    at.along[d] = row % grid.size[d];
    row /= grid.size[d];
  }
  at.along[0] = row;
  return at;
}

PTR_FAST_SHARED int64_t offset_of(const Operand& operand, const Grid& grid, const Coordinates& at) {
  int64_t offset = 0;
  for (int d = 0; d < grid.rank; ++d) offset += at.along[d] * operand.grid_stride[d];
  return offset;
}

PTR_FAST_SHARED int64_t index_at(const Operand& indices, int64_t offset) {
  return indices.dtype == DType::kInt64 ? static_cast<const int64_t*>(indices.data)[offset]
                                        : static_cast<const int32_t*>(indices.data)[offset];
}

}  // namespace ptr_fast
