#include "cpu/entry_points.h"
#include "cpu/top_k.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

void beam_step(const BeamStepParams& p, int threads) {
  parallel_for(p.grid.rows, p.beams * p.tokens / 2 + 100 * p.width, threads, [&](Range rows) {
    TopK top(p.width, p.beams, p.tokens);
    Buffer<float> scores(padded(p.beams)), best(padded(p.width));
    float spare[TopK::kStretch];
    const Operand& source = p.log_probs;
    RowCursor cursor(p.grid, rows.begin);
    for (int64_t row = rows.begin; row < rows.end; ++row, cursor.advance()) {
      read_row(scores, p.scores, cursor.offset(p.scores), p.scores.slot_stride, p.beams);
      const int64_t offset = cursor.offset(source);
      const int64_t found = top.select(
          scores, p.beams, p.tokens, [&](int64_t beam, int64_t begin, int64_t count) PTR_FAST_LAMBDA {
            return view_row(spare, source, offset + beam * source.slot_stride + begin * source.unit_stride,
                            source.unit_stride, count);
          });
      int64_t* parent = static_cast<int64_t*>(p.parent.data) + row * p.width;
      int64_t* token = static_cast<int64_t*>(p.token.data) + row * p.width;
      const auto tokens = static_cast<uint32_t>(p.tokens);
      for (int64_t rank = 0; rank < p.width; ++rank) {
        const bool real = rank < found;
        best[rank] = real ? top.score_at(rank) : -kInf;
        parent[rank] = real ? int64_t{top.position_at(rank) / tokens} : -1;
        token[rank] = real ? int64_t{top.position_at(rank) % tokens} : -1;
      }
      write_row(p.new_scores, row * p.width, 1, best, p.width);
    }
  });
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
