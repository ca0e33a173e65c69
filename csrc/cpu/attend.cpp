// additive_scores, pointer_log_probs, additive_attention and pointer_cross_entropy: one scoring pass, four
// endings.
#include "cpu/attend_block.h"
#include "cpu/attend_narrow.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {
namespace {

float cross_entropy(const Row& row) {
  if (row.target < 0) return row.target == Row::kIgnored ? 0.0f : kInf;
  const float shift = shift_of(row.logits, row.count),
              log_sum = log_of(exp_sum(row.logits, row.count, shift));
  return 0.0f - log_probability(splat(row.logits[row.target]), shift, log_sum)[0];
}

void finish_row(const AttendParams& p, const Row& row) {
  if (p.mode == AttendMode::kScores) return row.scatter(p.out, row.scores, -kInf);
  if (p.scores.data) row.scatter(p.scores, row.scores, -kInf);
  row.make_logits();
  if (p.mode == AttendMode::kCrossEntropy) {
    write_one(p.out, row.offset(p.out), cross_entropy(row));
  } else if (p.mode == AttendMode::kLogProbs) {
    log_softmax_in_place(row.logits, row.count);
    row.scatter(p.out, row.logits, -kInf);
  } else {
    softmax_row(row.probabilities, row.logits, row.count);
    if (p.seed.data) row.apply_dropout(row.probabilities, row.probabilities);
    if (p.weights.data) row.scatter(p.weights, row.probabilities, 0);
  }
}

void average_values(Block& block, RowSums& contexts) {
  const AttendParams& p = block.p;
  contexts.start(block.parts, block.row_count, block.value_width);
  block.sweep(
      p.value_size,
      [&](int part, const Row& row, int r, int64_t begin, int64_t count) {
        for (int64_t i = begin; i < begin + count; i += Block::kValuesAtOnce) {
          const int64_t some = smaller<int64_t>(Block::kValuesAtOnce, begin + count - i);
          const float *values[Block::kValuesAtOnce], *weights = row.probabilities + i;
          block.find_values(values, part, row, i, some);
          add_weighted_rows(
              contexts.recent(part, r), p.value_size, some,
              [&](int64_t j) PTR_FAST_LAMBDA { return weights[j]; },
              [&](int64_t j) PTR_FAST_LAMBDA { return values[j]; });
        }
      },
      [&](int part) { contexts.settle(part); });
  for (int r = 0; r < block.row_count; ++r) {
    write_row(p.out, block.rows[r].offset(p.out), p.out.slot_stride, contexts.finish(r), p.value_size);
  }
}

}  // namespace

void attend(const AttendParams& p, int threads) {
  if (p.grid.rows == 0) return;
  if (is_narrow(p, false)) return attend_narrow(p, threads);
  const Schedule schedule(p, threads, false);
  for_parts(schedule.row_parts, threads, [&](int part) {
    Block block(schedule, false);
    RowSums contexts;
    schedule.for_groups(part, [&](Range stretch) {
      block.for_blocks(stretch, [&] {
        block.score();
        block.for_rows([&](const Row& row, int) { finish_row(p, row); });
        if (p.mode == AttendMode::kAttention) average_values(block, contexts);
      });
    });
  });
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
