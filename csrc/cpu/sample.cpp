#include "cpu/distribution.h"
#include "cpu/entry_points.h"
#include "cpu/threads.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

void sample(const SampleParams& p, int threads) {
  parallel_for(p.grid.rows, 2 * p.slots + 100, threads, [&](Range rows) {
    Buffer<float> logits(padded(p.slots)), terms(padded(p.slots));
    RowCursor cursor(p.grid, rows.begin);
    for (int64_t row = rows.begin; row < rows.end; ++row, cursor.advance()) {
      const Vec peak =
          read_masked(logits, p.logits, cursor.offset(p.logits), p.mask, cursor.offset(p.mask), p.slots);
      const double uniform = static_cast<const double*>(p.uniform.data)[cursor.offset(p.uniform)];
      const Draw drawn = draw(logits, p.slots, shift_for(peak), uniform, terms);
      static_cast<int64_t*>(p.index.data)[cursor.offset(p.index)] = drawn.index;
      write_one(p.log_prob, cursor.offset(p.log_prob), drawn.log_prob);
    }
  });
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
