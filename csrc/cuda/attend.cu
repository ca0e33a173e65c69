// additive_scores, pointer_log_probs, additive_attention and pointer_cross_entropy: one scoring pass, four
// endings.
#include "cuda/attend.cuh"

namespace ptr_fast::cuda {
namespace {

struct Ending : LogitRow {
  using LogitRow::LogitRow;

  PTR_FAST_DEVICE Summary summarize() const { return holding.summarize(logits); }

  PTR_FAST_DEVICE void finish(const Summary& summary) {
    const Distribution distribution(summary);
    if (p.mode == AttendMode::kCrossEntropy) {
      if (!holding.leads || holding.segment) return;
      const int64_t slot = target();
      const float loss = slot < 0          ? 0.0f
                         : slot >= p.slots ? kNan
                                           : 0.0f - distribution.log_probability(logit_at(slot));
      return store_one(p.loss, place.in(p.loss), loss);
    }
    if (p.mode == AttendMode::kLogProbs) {
      for_elements<kQuads>([&](int i, int e) { logits[i][e] = distribution.log_probability(logits[i][e]); });
    } else {
      Quad survivors[kQuads];
      find_survivors(survivors);
      for_elements<kQuads>(
          [&](int i, int e) { logits[i][e] = distribution.probability(logits[i][e]) * survivors[i][e]; });
      store_marked(p.weights, logits);
    }
    if (p.out.data) holding.store(p.out, place, logits);
  }
};

void attend_chunk(const AttendParams& p, const Stream& stream, const Chunk& chunk) {
  if (p.mode == AttendMode::kScores) return score(stream, scored_pairs(p, chunk), p.out);
  const bool averages = p.mode == AttendMode::kAttention;
  const Scratch scratch(stream, p, chunk, averages || !p.scores.data);
  RowParams rows(p);
  rows.scores = p.scores.data ? p.scores : scratch.table;
  if (averages) {
    rows.weights = scratch.table, rows.out = p.weights;
  } else {
    (p.mode == AttendMode::kLogProbs ? rows.out : rows.loss) = p.out;
  }
  score(stream, scored_pairs(p, chunk), rows.scores);
  rows.launch_over<Ending>(stream, chunk);
  if (!averages) return;
  Gradients context = {};
  context.query = p.out;
  spread(stream, pairs_in(p, chunk, {}, p.value, p.value_size), {rows.weights, true}, context);
}

}  // namespace

void attend(const AttendParams& p, const Stream& stream) {
  const bool keeps_scores = p.mode == AttendMode::kScores || p.scores.data;
  for_chunks(p, keeps_scores ? INT64_MAX : stream.chunk_scores,
             [&](const Chunk& chunk) { attend_chunk(p, stream, chunk); });
}

// No kernel here reads prepared exponentials: tiles make their own, and one query is bound by memory. Only a
// graph that was traced on the CPU asks for them.
void prepare_keys(const PrepareKeysParams& p, const Stream& stream) {
  stream.zero(p.key_exp.data, p.grid.rows * p.keys * p.hidden * sizeof(float));
  stream.zero(p.key_peak.data, p.grid.rows * p.keys * sizeof(float));
}

}  // namespace ptr_fast::cuda
