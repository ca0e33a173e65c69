// Softmax with one row in each lane: for rows too short to fill vectors, and rows that lie side by side.
#pragma once

#include "cpu/distribution.h"
#include "cpu/threads.h"

namespace ptr_fast::cpu::PTR_FAST_ISA::across {

constexpr int64_t kRows = 64;

inline bool suits(const Grid& grid, int64_t slots, const Operand& rows) {
  const int last = grid.rank - 1;
  if (last < 0 || grid.size[last] < 16) return false;
  return slots <= 24 || (rows.grid_stride[last] == 1 && slots <= 4096);
}

// Up to kRows neighbours along the grid's last dimension. Their values lie in columns, [slots, kRows].
class Tile {
 public:
  Tile(const Grid& grid, int64_t slots)
      : grid_(grid), slots_(slots), last_(grid.rank - 1), flat_(slots * kRows) {}

  template <class Body>
  void for_tiles(Range range, Body body) {
    for (int64_t row = range.begin; row < range.end; row += rows) {
      at_ = coordinates_of(grid_, row);
      rows = smaller(kRows, smaller(range.end - row, grid_.size[last_] - at_.along[last_]));
      body();
    }
  }

  // What `mask` drops becomes -inf.
  void read(float* columns, const Operand& from, const Operand& mask = {}) const {
    const int64_t slots = slots_, offset = first_offset(from), mask_offset = first_offset(mask);
    if (!is_dense(from)) {
      Operand x = from, keep = mask;
      x.slot_stride = from.grid_stride[last_], keep.slot_stride = mask.grid_stride[last_];
      for (int64_t s = 0; s < slots; ++s) {
        read_masked(columns + s * kRows, x, offset + s * from.slot_stride, keep,
                    mask_offset + s * mask.slot_stride, rows);
      }
      return;
    }
    const bool masked_flat = mask.data && is_dense(mask);
    if (masked_flat) {
      Operand x = from, keep = mask;
      x.slot_stride = keep.slot_stride = 1;
      read_masked(flat_, x, offset, keep, mask_offset, rows * slots);
    } else {
      read_row(flat_, from, offset, 1, rows * slots);
    }
    fill(flat_ + rows * slots, (padded(rows) - rows) * slots, 0);
    for (int64_t r = 0; r < rows; r += kLanes) {
      for (int64_t s = 0; s < slots; ++s) {
        const float* first = flat_ + r * slots + s;
        Vec column;
        for (int lane = 0; lane < kLanes; ++lane) column[lane] = first[lane * slots];
        store(columns + s * kRows + r, column);
      }
    }
    if (!mask.data || masked_flat) return;
    Operand keep = mask;
    keep.slot_stride = mask.grid_stride[last_];
    const Operand in_place{columns, DType::kFloat32, {}, 1, 0};
    for (int64_t s = 0; s < slots; ++s)
      read_masked(columns + s * kRows, in_place, s * kRows, keep, mask_offset + s * mask.slot_stride, rows);
  }

  void write(const Operand& to, const float* columns) const {
    const int64_t slots = slots_, offset = first_offset(to), count = rows;
    if (!is_dense(to)) {
      for (int64_t s = 0; s < slots; ++s)
        write_row(to, offset + s * to.slot_stride, to.grid_stride[last_], columns + s * kRows, count);
      return;
    }
    float* flat = to.dtype == DType::kFloat32 ? floats_at(to, offset) : flat_;
    for (int64_t s = 0; s < slots; ++s) {
#pragma GCC unroll 8
      for (int64_t r = 0; r < count; ++r) flat[r * slots + s] = columns[s * kRows + r];
    }
    if (flat == flat_) write_row(to, offset, 1, flat, count * slots);
  }

  int64_t first_offset(const Operand& x) const { return offset_of(x, grid_, at_); }
  int64_t row_stride(const Operand& x) const { return x.grid_stride[last_]; }

  int64_t rows = 0;

 private:
  bool is_dense(const Operand& x) const {
    return x.grid_stride[last_] == slots_ && (x.slot_stride == 1 || slots_ == 1);
  }

  const Grid& grid_;
  const int64_t slots_;
  const int last_;
  Coordinates at_;
  Buffer<float> flat_;
};

// The sum of term(position) down a lane's column, in stretches so that rounding does not grow with its
// length.
template <class Term>
PTR_FAST_INLINE Vec sum_down(int64_t first, int64_t end, Term term) {
  Vec total{};
  for (int64_t begin = first; begin < end; begin += 32 * kRows) {
    Vec sum{};
    for (int64_t i = begin; i < smaller(end, begin + 32 * kRows); i += kRows) sum += term(i);
    total += sum;
  }
  return total;
}

// What to subtract before exponentiating.
PTR_FAST_INLINE Vec shift_down(const float* logits, int64_t first, int64_t end) {
  Vec peak = splat(-kInf);
  for (int64_t i = first; i < end; i += kRows) peak = raise_to(peak, load(logits + i));
  return peak == -kInf ? Vec{} : peak;
}

template <bool kLog>
void softmax(const SoftmaxParams& p, Range range) {
  const int64_t end = p.slots * kRows;
  Tile tile(p.grid, p.slots);
  Buffer<float> all_logits(end), all_terms(kLog ? 0 : end);
  float *logits = all_logits, *terms = all_terms;
  tile.for_tiles(range, [&] {
    tile.read(logits, p.x, p.mask);
    for (int64_t r = 0; r < tile.rows; r += kLanes) {
      const Vec shift = shift_down(logits, r, end);
      const Vec sum = sum_down(r, end, [&](int64_t i) PTR_FAST_LAMBDA {
        const Vec term = exp(load(logits + i) - shift);
        if (!kLog) store(terms + i, term);
        return term;
      });
      const Vec normalizer = kLog ? log(sum) : 1.0f / sum;
      for (int64_t i = r; i < end; i += kRows) {
        const Vec x = load(logits + i);
        store(logits + i,
              kLog ? log_probability(x, shift, normalizer) : probability(x, load(terms + i), normalizer));
      }
    }
    tile.write(p.out, logits);
    if (p.unrounded.data) tile.write(p.unrounded, logits);
  });
}

template <bool kLog>
void softmax_backward(const SoftmaxParams& p, Range range) {
  const int64_t end = p.slots * kRows;
  Tile tile(p.grid, p.slots);
  Buffer<float> all_out(end), all_grad(end);
  float *out = all_out, *grad = all_grad;
  tile.for_tiles(range, [&] {
    tile.read(out, p.out), tile.read(grad, p.grad_out);
    for (int64_t r = 0; r < tile.rows; r += kLanes) {
      const Vec total = sum_down(r, end, [&](int64_t i) PTR_FAST_LAMBDA {
        return gradient_term<kLog>(load(out + i), load(grad + i));
      });
      for (int64_t i = r; i < end; i += kRows)
        store(grad + i, logit_gradient<kLog>(load(out + i), load(grad + i), total));
    }
    tile.write(p.grad_x, grad);
  });
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA::across
