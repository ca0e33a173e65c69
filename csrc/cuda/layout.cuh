// Where things lie: scratch memory, and a row within its operands.
#pragma once

#include <stdexcept>
#include <string>

#include "cuda/math.cuh"

namespace ptr_fast::cuda {

// Scratch memory that lasts until the end of its scope.
template <class T>
class Workspace {
 public:
  Workspace(const Stream& stream, int64_t count)
      : allocator_(stream.allocator),
        block_(count ? allocator_.take(count * sizeof(T)) : Allocator::Block{}) {}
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

// Rows are numbered in 32 bits, as dividing in 64 is a subroutine.
inline void check_row_count(const Grid& grid) {
  if (grid.rows <= INT32_MAX) return;
  throw std::length_error("the tensors have " + std::to_string(grid.rows) + " rows, but at most " +
                          std::to_string(INT32_MAX) + " fit in one call on CUDA");
}

// A row's coordinates. Three stay in registers; grids with more are rare, and divide again for each operand.
class Place {
 public:
  PTR_FAST_DEVICE Place(const Grid& grid, uint32_t row) : grid_(grid), row_(row) {
#pragma unroll 1
    for (int d = grid.rank - 1; d > 2; --d) take(row, grid.size[d]);
    if (grid.rank > 2) along_[2] = take(row, grid.size[2]);
    if (grid.rank > 1) along_[1] = take(row, grid.size[1]);
    along_[0] = row;
  }

  PTR_FAST_DEVICE int64_t in(const Operand& operand) const {
    const int64_t* stride = operand.grid_stride;
    int64_t offset = along_[0] * stride[0] + along_[1] * stride[1] + along_[2] * stride[2];
    uint32_t rest = row_;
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
  uint32_t row_, along_[3] = {};
};

}  // namespace ptr_fast::cuda
