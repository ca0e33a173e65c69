#include "cpu/distribution.h"
#include "cpu/entry_points.h"
#include "cpu/softmax_across.h"
#include "cpu/threads.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {
namespace {

// Narrow rows go through each pass several at a time, so that one row's reductions overlap the next one's.
int rows_at_a_time(int64_t slots) {
  return static_cast<int>(larger<int64_t>(1, smaller<int64_t>(kLanes, 2048 / slots)));
}

// Reads masked rows in order. Those that lie side by side come several at once, to use up each cache line.
class RowReader {
 public:
  RowReader(const SoftmaxParams& p, int64_t rows)
      : p_(p),
        last_(p.grid.rank - 1),
        transposed_(last_ >= 0 && is_transposed(p.x.grid_stride[last_], p.x.slot_stride)),
        stride_(table_stride(p.slots)),
        unread_(rows),
        table_(transposed_ ? smaller(rows, kTransposedRun) * stride_ : 0) {}

  PTR_FAST_INLINE Vec next(float* logits, const RowCursor& cursor) {
    const int64_t offset = cursor.offset(p_.x), mask_offset = cursor.offset(p_.mask);
    if (!transposed_) return read_masked(logits, p_.x, offset, p_.mask, mask_offset, p_.slots);
    if (used_ == held_) {
      held_ = smaller(kTransposedRun, smaller(unread_, p_.grid.size[last_] - cursor.at().along[last_]));
      unread_ -= held_, used_ = 0;
      read_table(table_, stride_, p_.x, offset, held_, 1, p_.slots, p_.x.slot_stride);
    }
    const Operand table{table_, DType::kFloat32, {}, 1, 0};
    return read_masked(logits, table, used_++ * stride_, p_.mask, mask_offset, p_.slots);
  }

 private:
  const SoftmaxParams& p_;
  const int last_;
  const bool transposed_;
  const int64_t stride_;
  int64_t unread_, held_ = 0, used_ = 0;
  Buffer<float> table_;
};

template <bool kLog>
void softmax_rows(const SoftmaxParams& p, Range rows) {
  const int64_t slots = p.slots, width = padded(slots);
  const int block = rows_at_a_time(slots);
  Buffer<float> all_logits(block * width), all_terms(kLog ? 0 : block * width);
  RowReader reader(p, rows.end - rows.begin);
  RowCursor cursor(p.grid, rows.begin);
  for (int64_t first = rows.begin; first < rows.end; first += block) {
    const int count = static_cast<int>(smaller<int64_t>(block, rows.end - first));
    float shift[kLanes], sum[kLanes] = {};
    int64_t out_offset[kLanes];
    for (int r = 0; r < count; ++r, cursor.advance()) {
      shift[r] = shift_for(reader.next(all_logits + r * width, cursor));
      out_offset[r] = cursor.offset(p.out);
    }
    for (int r = 0; r < count; ++r) {
      const float* logits = all_logits + r * width;
      sum[r] =
          kLog ? exp_sum(logits, slots, shift[r]) : exp_sum(logits, slots, shift[r], all_terms + r * width);
    }
    const Vec normalizers = kLog ? log(load(sum)) : 1.0f / load(sum);
    for (int r = 0; r < count; ++r) {
      float* logits = all_logits + r * width;
      const float* terms = kLog ? nullptr : all_terms + r * width;
      const float row_shift = shift[r], normalizer = normalizers[r];
      produce_row(p.out, out_offset[r], p.out.slot_stride, slots, logits,
                  [&](int64_t i, auto) PTR_FAST_LAMBDA {
                    return kLog ? log_probability(load(logits + i), row_shift, normalizer)
                                : probability(load(logits + i), load(terms + i), normalizer);
                  });
      // The output is then in half precision, so its floats have passed through `logits`.
      if (p.unrounded.data) write_row(p.unrounded, out_offset[r], p.out.slot_stride, logits, slots);
    }
  }
}

template <bool kLog>
void softmax_backward_rows(const SoftmaxParams& p, Range rows) {
  const int64_t slots = p.slots;
  Buffer<float> spare_out(padded(slots)), spare_grad(padded(slots));
  RowCursor cursor(p.grid, rows.begin);
  for (int64_t row = rows.begin; row < rows.end; ++row, cursor.advance()) {
    const float* out = view_row(spare_out, p.out, cursor.offset(p.out), p.out.slot_stride, slots);
    const float* grad =
        view_row(spare_grad, p.grad_out, cursor.offset(p.grad_out), p.grad_out.slot_stride, slots);
    const float total = sum_over(slots, [&](int64_t i, auto lanes) PTR_FAST_LAMBDA {
      return gradient_term<kLog>(lanes.load(out + i), lanes.load(grad + i));
    });
    produce_row(p.grad_x, cursor.offset(p.grad_x), p.grad_x.slot_stride, slots, spare_grad,
                [&](int64_t i, auto lanes) PTR_FAST_LAMBDA {
                  return logit_gradient<kLog>(lanes.load(out + i), lanes.load(grad + i), total);
                });
  }
}

}  // namespace

void softmax(const SoftmaxParams& p, int threads) {
  if (p.slots == 0) return;
  parallel_for(p.grid.rows, 2 * p.slots + 30, threads, [&](Range rows) {
    if (across::suits(p.grid, p.slots, p.out))
      return p.log ? across::softmax<true>(p, rows) : across::softmax<false>(p, rows);
    p.log ? softmax_rows<true>(p, rows) : softmax_rows<false>(p, rows);
  });
}

void softmax_backward(const SoftmaxParams& p, int threads) {
  if (p.slots == 0) return;
  parallel_for(p.grid.rows, 2 * p.slots + 30, threads, [&](Range rows) {
    if (across::suits(p.grid, p.slots, p.grad_x)) {
      return p.log ? across::softmax_backward<true>(p, rows) : across::softmax_backward<false>(p, rows);
    }
    p.log ? softmax_backward_rows<true>(p, rows) : softmax_backward_rows<false>(p, rows);
  });
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
