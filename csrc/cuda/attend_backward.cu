// The backward pass of attend.cu. It works out each row's gradient for its scores, then recomputes every
// tanh.
#include "cuda/attend.cuh"

namespace ptr_fast::cuda {
namespace {

struct ThroughSoftmax : LogitRow {
  // `grads` starts as the gradient of the log-probabilities, or of the probabilities before dropout.
  PTR_FAST_DEVICE ThroughSoftmax(const Params& p, const Holding<kQuads>& holding, int64_t row)
      : LogitRow(p, holding, row) {
    Quad of_values[kQuads] = {};
    if (p.above.data) holding.load(grads, p.above, place);
    if (p.through_values) holding.load(of_values, p.grads, place);
    find_survivors(survivors);
    for_elements<kQuads>([&](int i, int e) {
      grads[i][e] = logits[i][e] == -kInf ? 0.0f : (grads[i][e] + of_values[i][e]) * survivors[i][e];
    });
  }

  PTR_FAST_DEVICE Summary summarize() const {
    Summary summary = holding.summarize(logits);
    if (p.mode == AttendMode::kLogProbs) {
      summary.plain = holding.sum([&](int i, int e) { return grads[i][e]; });
    } else if (p.mode == AttendMode::kAttention) {
      summary.weighted = holding.sum(
          [&](int i, int e) { return grads[i][e] * exp_below_zero(logits[i][e] - summary.shift()); });
    }
    return summary;
  }

  PTR_FAST_DEVICE void finish(const Summary& summary) {
    const Distribution distribution(summary);
    float total = summary.plain;
    if (p.mode == AttendMode::kCrossEntropy) {
      // The loss is minus one log-probability, or a constant if the target is ignored or masked.
      const int64_t slot = target();
      const bool constant = slot < 0 || (slot < p.slots && logit_at(slot) == -kInf);
      total = slot >= p.slots ? kNan : -load_one(p.loss, place.in(p.loss));
      for_elements<kQuads>([&](int i, int e) {
        grads[i][e] = holding.slot(i, e) == slot ? total : 0.0f;
        if (constant) scores[i][e] = logits[i][e] = -kInf;
      });
    }
    const float mean = summary.weighted / summary.sum;
    Quad weights[kQuads];
    for_elements<kQuads>([&](int i, int e) {
      const float probability = distribution.probability(logits[i][e]), g = grads[i][e];
      const float kept =
          p.mode == AttendMode::kAttention ? probability * (g - mean) : g - probability * total;
      grads[i][e] = logits[i][e] == -kInf ? 0.0f : kept;
      weights[i][e] = probability * survivors[i][e];
    });
    if (p.weights.data) store_marked(p.weights, weights);
    if (p.out.data) holding.store(p.out, place, grads);
    for_elements<kQuads>([&](int i, int e) {
      const float t = tanh_of(scores[i][e]);
      grads[i][e] *= p.clip != 0 ? p.clip * fmaf(-t, t, 1.0f) * cooling : cooling;
    });
    store_marked(p.grads, grads);
  }

  Quad grads[kQuads] = {}, survivors[kQuads];
};

// The part of the keys' or values' gradient that a chunk adds to.
Total total_for(const AttendParams& p, const Chunk& chunk, const Operand& gradient, int64_t units, bool add) {
  if (!gradient.data) return {};
  return {static_cast<float*>(gradient.data) + chunk.first_row / p.group_rows * p.keys * units,
          add || chunk.first_row % p.group_rows != 0};
}

// Fills `grads` with the gradient of the chunk's scores, and does all that concerns the values and the bias.
void through_softmax(const AttendParams& p, const Stream& stream, const Chunk& chunk, const Operand& grads) {
  const bool averages = p.mode == AttendMode::kAttention;
  const Scratch scratch(stream, p, chunk, !p.scores.data || p.grad_value.data);
  RowParams rows(p);
  rows.scores = p.scores.data ? p.scores : scratch.table;
  rows.grads = grads, rows.out = p.grad_bias, rows.through_values = averages && p.grad_out.data;
  (p.mode == AttendMode::kCrossEntropy ? rows.loss : rows.above) = averages ? p.grad_weights : p.grad_out;
  if (p.grad_value.data) rows.weights = scratch.table;

  if (!p.scores.data) score(stream, scored_pairs(p, chunk), rows.scores);
  if (rows.through_values) score(stream, pairs_in(p, chunk, p.grad_out, p.value, p.value_size), grads);
  rows.launch_over<ThroughSoftmax>(stream, chunk);
  Gradients values = {};
  values.key = total_for(p, chunk, p.grad_value, p.value_size, p.add_to_grad_value);
  if (averages)
    spread(stream, pairs_in(p, chunk, p.grad_out, {}, p.value_size), {rows.weights, true}, values);
}

}  // namespace

void attend_backward(const AttendParams& given, const Stream& stream) {
  AttendParams p = given;
  // Prepared keys that are also the values have one sum for both, and here the values come to it first.
  if (p.grad_key.data && p.grad_key.data == p.grad_value.data) {
    p.add_to_grad_value = given.add_to_grad_key && given.add_to_grad_value, p.add_to_grad_key = true;
  }
  const bool only_scores = p.mode == AttendMode::kScores;
  float* const grad_v = static_cast<float*>(p.grad_v.data);
  float* const grad_feature_weight = static_cast<float*>(p.grad_feature_weight.data);
  for_chunks(p, only_scores || p.scores.data ? INT64_MAX : stream.chunk_scores, [&](const Chunk& chunk) {
    const Scratch grads(stream, p, chunk, !only_scores);
    if (!only_scores) through_softmax(p, stream, chunk, grads.table);
    const Weights weights = {only_scores ? p.grad_out : grads.table, !only_scores};
    const Pairs pairs = scored_pairs(p, chunk);
    if (p.grad_features.data) differentiate_features(stream, pairs, weights, p.grad_features);

    // A head's sum starts with the first chunk of the first group that has that head.
    const int64_t group = chunk.first_row / p.group_rows;
    const auto started = [&](int64_t heads) { return group >= heads || chunk.first_row % p.group_rows != 0; };
    spread(stream, pairs, weights,
           {p.grad_query,
            total_for(p, chunk, p.grad_key, p.hidden, p.add_to_grad_key),
            {grad_v, started(p.v_count)},
            {grad_feature_weight, started(p.feature_weight_count)},
            group,
            p.v_count,
            p.feature_weight_count});
  });
}

}  // namespace ptr_fast::cuda
