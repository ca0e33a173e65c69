// Attention with coverage over all steps. A thread takes one row through all of them, so that its keys stay
// in the cache.
#include "cpu/distribution.h"
#include "cpu/entry_points.h"
#include "cpu/score.h"
#include "cpu/threads.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {
namespace {

void clear(float* to, int64_t count) { __builtin_memset(to, 0, count * sizeof(float)); }

// Points at keys s to s + 3 of a row. Past `length`, the last one repeats.
template <class Float>
PTR_FAST_INLINE void four_from(Float* (&rows)[kKeysAtOnce], Float* first, int64_t hidden, int64_t s,
                               int64_t length) {
  for (int k = 0; k < kKeysAtOnce; ++k) rows[k] = first + smaller(s + k, length - 1) * hidden;
}

// after = before + the weights of one step.
void cover(float* after, const float* before, const float* log_weights, int64_t length) {
  for_vectors(0, length, [&](int64_t s, auto lanes) PTR_FAST_LAMBDA {
    lanes.store(after + s, load(before + s) + exp(lanes.load(log_weights + s)));
  });
}

void forward_row(const CoverageParams& p, int64_t row) {
  const int64_t length = p.lengths[row], hidden = p.hidden;
  const float *v = p.v, *weight = p.weight;
  Buffer<float> coverage, scores(padded(length) + kLanes);
  coverage.zeroed(padded(length) + kLanes);
  for (int64_t step = row * p.steps; step < (row + 1) * p.steps; ++step) {
    check_interruption();
    const float* query = p.query + step * hidden;
    float* out = p.log_weights + step * p.keys;
    for (int64_t s = length; s < p.keys; ++s) out[s] = -kInf;
    if (length == 0) continue;
    for (int64_t s = 0; s < length; s += kKeysAtOnce) {
      FourRows keys;
      four_from(keys, p.key + row * p.keys * hidden, hidden, s, length);
      const float* covered = coverage + s;
      Vec sums[kKeysAtOnce] = {};
      for (int64_t h = 0; h < hidden; h += kLanes) {
        for (int k = 0; k < kKeysAtOnce; ++k)
          sums[k] += load(v + h) * tanh(load(query + h) + load(keys[k] + h) + covered[k] * load(weight + h));
      }
      store_four(scores + s, sums_of(sums), kKeysAtOnce);
    }
    pad_logits(scores, length);
    log_softmax_in_place(scores, length);
    __builtin_memcpy(out, scores, length * sizeof(float));
    cover(coverage, coverage, out, length);
  }
}

void backward_row(const CoverageParams& p, int64_t row) {
  const int64_t length = p.lengths[row], hidden = p.hidden, width = padded(length) + kLanes;
  const float *v = p.v, *weight = p.weight, *log_weights = p.log_weights + row * p.steps * p.keys;
  float *grad_key = p.grad_key + row * p.keys * hidden, *totals = p.grad_v_and_weight + row * 2 * hidden;
  clear(grad_key, p.keys * hidden), clear(totals, 2 * hidden);
  Buffer<float> coverage, grad_coverage, grad_scores, sums, v_weight(hidden);
  coverage.zeroed((p.steps + 1) * width), grad_coverage.zeroed(width), grad_scores.zeroed(width);
  for (int64_t h = 0; h < hidden; ++h) v_weight[h] = v[h] * weight[h];
  for (int64_t t = 0; t + 1 < p.steps; ++t)
    cover(coverage + (t + 1) * width, coverage + t * width, log_weights + t * p.keys, length);

  // The sums below lack their factor v until the end.
  for (int64_t t = p.steps - 1; t >= 0; --t) {
    check_interruption();
    const int64_t step = row * p.steps + t;
    const float *query = p.query + step * hidden, *grad = p.grad_log_weights + step * p.keys;
    const auto weights_at = [&](int64_t s, auto lanes) {
      return exp(lanes.load(log_weights + t * p.keys + s));
    };
    const float total = sum_over(length, [&](int64_t s, auto lanes) PTR_FAST_LAMBDA {
      const Vec both = lanes.load(grad + s) + lanes.load(grad_coverage + s) * weights_at(s, lanes);
      lanes.store(grad_scores + s, both);
      return both;
    });
    for_vectors(0, length, [&](int64_t s, auto lanes) PTR_FAST_LAMBDA {
      lanes.store(grad_scores + s, load(grad_scores + s) - weights_at(s, lanes) * total);
    });

    float *to_query = p.grad_query + step * hidden, *to_v = sums.zeroed(2 * hidden),
          *to_weight = to_v + hidden;
    clear(to_query, hidden);
    for (int64_t s = 0; s < length; s += kKeysAtOnce) {
      FourRows keys;
      float* to_keys[kKeysAtOnce];
      four_from(keys, p.key + row * p.keys * hidden, hidden, s, length);
      four_from(to_keys, grad_key, hidden, s, length);
      const float *covered = coverage + t * width + s, *g = grad_scores + s;  // both 0 past the length
      if (g[0] == 0 && g[1] == 0 && g[2] == 0 && g[3] == 0) continue;         // as at padded steps
      Vec to_coverage[kKeysAtOnce] = {};
      for (int64_t h = 0; h < hidden; h += kLanes) {
        Vec unit[kKeysAtOnce];
        for (int k = 0; k < kKeysAtOnce; ++k)
          unit[k] = tanh(load(query + h) + load(keys[k] + h) + covered[k] * load(weight + h));
        Vec query_sum = load(to_query + h), v_sum = load(to_v + h), weight_sum = load(to_weight + h);
        for (int k = 0; k < kKeysAtOnce; ++k) {
          const Vec scaled = g[k] * unit[k], slope = g[k] - scaled * unit[k];
          v_sum += scaled, query_sum += slope, weight_sum += slope * covered[k];
          to_coverage[k] += slope * load(v_weight + h);
          store(to_keys[k] + h, load(to_keys[k] + h) + slope);
        }
        store(to_query + h, query_sum), store(to_v + h, v_sum), store(to_weight + h, weight_sum);
      }
      const Quad four = sums_of(to_coverage);
      for (int k = 0; k < kKeysAtOnce; ++k) grad_coverage[s + k] += four[k];
    }
    for (int64_t h = 0; h < hidden; ++h)
      to_query[h] *= v[h], totals[h] += to_v[h], totals[hidden + h] += to_weight[h] * v[h];
  }
  for (float* to = grad_key; to < grad_key + length * hidden; to += hidden) {
    for (int64_t h = 0; h < hidden; h += kLanes) store(to + h, load(to + h) * load(v + h));
  }
}

}  // namespace

void coverage(const CoverageParams& p, int threads) {
  if (p.batch == 0) return;
  const int parts = parts_for(p.batch, p.steps * p.keys * p.hidden, threads);
  // Rows are dealt in turn, because batches are often sorted by length.
  for_parts(parts, threads, [&](int part) {
    for (int64_t row = part; row < p.batch; row += parts)
      p.grad_log_weights ? backward_row(p, row) : forward_row(p, row);
  });
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
