// What attend's forward and backward passes share. Both go through the rows in chunks: they score a chunk,
// work along its rows, and spread the result. Scores that nobody keeps so never take more than one chunk's
// memory, which fits a large device's second-level cache.
#pragma once

#include "core/dropout.h"
#include "cuda/pairs.cuh"
#include "cuda/rows.cuh"

namespace ptr_fast::cuda {

// Calls body(chunk) for chunks that cover all rows, each with about `most_scores` scores at most.
template <class Body>
void for_chunks(const AttendParams& p, int64_t most_scores, Body body) {
  constexpr int64_t kFewestRows = 64;  // a whole tile
  if (p.grid.rows == 0) return;
  check_row_count(p.grid);
  const int64_t groups = p.grid.rows / p.group_rows, heads = larger(p.v_count, p.feature_weight_count);
  const int64_t most_rows = larger(kFewestRows, most_scores / larger<int64_t>(p.slots, 1));
  // Several groups in a chunk must hold each head equally often.
  if (const int64_t step = most_rows / p.group_rows / heads * heads) {
    for (int64_t group = 0; group < groups; group += smaller(step, groups)) {
      body(Chunk{group * p.group_rows, smaller(step, groups - group), p.group_rows});
    }
    return;
  }
  const int64_t step = most_rows / kFewestRows * kFewestRows;
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t row = 0; row < p.group_rows; row += step) {
      body(Chunk{group * p.group_rows + row, 1, smaller(step, p.group_rows - row)});
    }
  }
}

inline Pairs pairs_in(const AttendParams& p, const Chunk& chunk, const Operand& query, const Operand& key,
                      int64_t units) {
  Pairs pairs = {};
  pairs.grid = p.grid, pairs.chunk = chunk, pairs.steps = p.steps;
  pairs.keys = p.keys, pairs.slots = p.slots, pairs.units = units;
  pairs.query = Table(query, units, false), pairs.key = Table(key, units, true);
  pairs.candidates = p.candidates, pairs.mask = p.mask, pairs.target = p.target, pairs.taken_at = p.taken_at;
  return pairs;
}

inline Pairs scored_pairs(const AttendParams& p, const Chunk& chunk) {
  Pairs pairs = pairs_in(p, chunk, p.query, p.key, p.hidden);
  pairs.v = Table(p.v, p.hidden, false), pairs.feature_count = p.feature_count;
  pairs.feature_limit = feature_limit(p.feature_count),
  pairs.root_of_units = std::sqrt(static_cast<float>(p.hidden));
  pairs.features = Table(p.features, p.feature_count, true);
  pairs.feature_weight = Table(p.feature_weight, p.hidden, true);
  return pairs;
}

// A float32 table [the chunk's rows, slots], if it is needed.
struct Scratch {
  Scratch(const Stream& stream, const AttendParams& p, const Chunk& chunk, bool needed)
      : memory(stream, needed ? larger<int64_t>(1, chunk.size() * p.slots) : 0),
        table(over_chunk(memory.data(), p.grid, chunk, p.slots)) {}

  const Workspace<float> memory;
  const Operand table;
};

// What the kernels along the rows read and write. Those that do not apply are absent.
struct RowParams {
  explicit RowParams(const AttendParams& p)
      : mode(p.mode),
        grid(p.grid),
        slots(p.slots),
        clip(p.clip),
        temperature(p.temperature),
        dropout_p(p.dropout_p),
        seed(static_cast<const uint64_t*>(p.seed.data)),
        bias(p.bias),
        target(p.target) {}

  template <class Row>
  void launch_over(const Stream& stream, const Chunk& chunk) const {
    const bool packed = rows_are_packed(slots, scores, bias, above, weights, out, grads);
    launch_rows<Row>(stream, *this, {chunk.first_row, chunk.size(), slots, packed});
  }

  AttendMode mode;
  Grid grid;
  int64_t slots;
  float clip, temperature, dropout_p;
  const uint64_t* seed;
  Operand bias, target, scores = {};
  Operand weights = {};  // after dropout and marked, for the spreading pass
  Operand out = {};      // forward, the log-probabilities or weights; backward, the gradient of the bias
  Operand loss = {};     // [rows]: forward, the loss; backward, its gradient
  Operand above = {};    // the gradient of the log-probabilities or weights
  Operand grads = {};    // the scores' gradient, marked. With `through_values` it first holds the weights'.
  bool through_values = false;
};

// A row's scores and logits.
struct LogitRow {
  using Params = RowParams;
  static constexpr int kQuads = 2, kMostThreads = 512;

  PTR_FAST_DEVICE LogitRow(const Params& p, const Holding<kQuads>& holding, int64_t row)
      : p(p), holding(holding), row(row), place(p.grid, row) {
    holding.load(scores, p.scores, place);
    if (p.bias.data) holding.load(logits, p.bias, place);
    for_elements<kQuads>([&](int i, int e) {
      if (!holding.has(i, e)) scores[i][e] = -kInf;
      logits[i][e] = logit_of(scores[i][e], logits[i][e]);
    });
  }

  PTR_FAST_DEVICE float logit_of(float score, float bias) const {
    return score == -kInf ? score : fmaf(p.clip != 0 ? p.clip * tanh_of(score) : score, cooling, bias);
  }

  PTR_FAST_DEVICE int64_t target() const { return index_at(p.target, place.in(p.target)); }

  PTR_FAST_DEVICE float logit_at(int64_t slot) const {
    return logit_of(load_one(p.scores, place.in(p.scores) + slot),
                    load_one(p.bias, place.in(p.bias) + slot * p.bias.slot_stride, p.bias.data));
  }

  // What dropout multiplies each slot by.
  PTR_FAST_DEVICE void find_survivors(Quad (&factors)[kQuads]) const {
    for_elements<kQuads>([&](int i, int e) { factors[i][e] = 1; });
    if (!p.seed) return;
    const float gain = 1 / (1 - p.dropout_p);
    for_elements<kQuads>([&](int i, int e) {
      factors[i][e] =
          survives_dropout(*p.seed, row * p.slots + holding.slot(i, e), p.dropout_p) ? gain : 0.0f;
    });
  }

  PTR_FAST_DEVICE void store_marked(const Operand& to, const Quad (&values)[kQuads]) const {
    Quad marked[kQuads];
    for_elements<kQuads>(
        [&](int i, int e) { marked[i][e] = scores[i][e] == -kInf ? kSkipped : not_skipped(values[i][e]); });
    holding.store(to, place, marked);
  }

  const Params& p;
  const Holding<kQuads>& holding;
  const int64_t row;
  const Place place;
  const float cooling = 1 / p.temperature;
  Quad scores[kQuads], logits[kQuads] = {};
};

}  // namespace ptr_fast::cuda
