#include "cpu/entry_points.h"
#include "cpu/score.h"
#include "cpu/threads.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

void prepare_keys(const PrepareKeysParams& p, int threads) {
  parallel_for(p.grid.rows * p.keys, p.hidden + 20, threads, [&](Range share) {
    Buffer<float> spare(padded(p.hidden));
    RowCursor cursor(p.grid, share.begin / p.keys);
    for (int64_t i = share.begin, s = i % p.keys; i < share.end; ++i) {
      const float* key =
          view_row(spare, p.key, cursor.offset(p.key) + s * p.key.slot_stride, p.key.unit_stride, p.hidden);
      *floats_at(p.key_peak, cursor.offset(p.key_peak) + s * p.key_peak.slot_stride) = exponentiate(
          floats_at(p.key_exp, cursor.offset(p.key_exp) + s * p.key_exp.slot_stride), key, p.hidden);
      if (++s == p.keys) s = 0, cursor.advance();
    }
  });
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
