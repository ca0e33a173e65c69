#include "cpu/attend_narrow.h"
#include "cpu/attend_sums.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {
namespace {

constexpr int kRows = NarrowTile::kRows;

// row[:] += x. A partial store is slow, so a padded row takes a whole one.
template <class Lanes>
PTR_FAST_INLINE void add_vector(float* row, Vec x, Lanes lanes, bool is_padded) {
  is_padded ? store(row, load(row) + x) : lanes.store(row, lanes.load(row) + x);
}

// Adds the contexts' share to `grads`, the gradient of the weights, and sums the values' gradient.
void through_values(const NarrowTile& tile, float* grads, const GroupGradient& sums, float* spare) {
  const AttendParams& p = tile.p;
  float* grad_values = sums.sums();
  const float *values = tile.values.floats, *grad_contexts[kRows];
  const int64_t stride = tile.values.stride, size = p.value_size, sum_stride = sums.stride();
  tile.view_rows(grad_contexts, spare, p.grad_out, size);
  for (int i = 0; i < tile.items; i += 4) {
    Vec products[4] = {};
    for_vectors(0, size, [&](int64_t d, auto lanes) PTR_FAST_LAMBDA {
      for (int k = 0; k < 4; ++k) {
        const int32_t key = tile.key[i + k];
        if (key < 0) continue;
        const Vec grad = lanes.load(grad_contexts[i % kRows + k] + d);
        products[k] += grad * lanes.load(values + key * stride + d);
        if (grad_values)
          add_vector(grad_values + key * sum_stride + d, tile.weights[i + k] * grad, lanes,
                     sum_stride % kLanes == 0);
      }
    });
    *reinterpret_cast<Quad*>(grads + i) += sums_of(products);
  }
}

// Turns `grads` from the gradient of the weights, or of their logarithms, into that of the scores.
template <bool kLog>
void through_softmax(const NarrowTile& tile, float* grads) {
  const AttendParams& p = tile.p;
  for (int r = 0; r < kRows; r += kLanes) {
    Vec total{};
    for (int i = r; i < tile.items; i += kRows)
      total += tile.where_kept(i, kLog ? load(grads + i) : load(grads + i) * load(tile.weights + i), 0);
    for (int i = r; i < tile.items; i += kRows) {
      const Vec t = p.clip != 0 ? tanh(load(tile.scores + i)) : Vec{};
      const Vec slope = p.clip != 0 ? p.clip * (1.0f - t * t) : splat(1);
      const Vec grad = load(grads + i), weight = load(tile.weights + i);
      store(grads + i, (kLog ? grad - weight * total : weight * (grad - total)) * slope / p.temperature);
    }
  }
}

void find_grad_scores(NarrowTile& tile, float* grads, const GroupGradient& grad_values, float* spare) {
  const AttendParams& p = tile.p;
  if (p.mode == AttendMode::kScores) return tile.gather(grads, p.grad_out, p.slots);
  if (!p.scores.data) tile.score();
  tile.softmax();
  if (p.mode == AttendMode::kAttention) {
    p.grad_weights.data ? tile.gather(grads, p.grad_weights, p.slots) : fill(grads, tile.items, 0);
    if (p.grad_out.data) through_values(tile, grads, grad_values, spare);
    return through_softmax<false>(tile, grads);
  }
  if (p.mode == AttendMode::kLogProbs) {
    tile.gather(grads, p.grad_out, p.slots);
  } else {
    float grad_losses[kRows];
    tile.gather(grad_losses, p.grad_out, 1);
    fill(grads, tile.items, 0);
    for (int r = 0; r < tile.rows; ++r) grads[larger(tile.target[r], 0) * kRows + r] = -grad_losses[r];
  }
  through_softmax<true>(tile, grads);
}

// Replaces each tanh by the gradient of its argument, and finds those of the queries, the keys and v.
void through_tanh(NarrowTile& tile, const float* grads, const GroupGradient& sums, float* grad_v) {
  const AttendParams& p = tile.p;
  float* grad_keys = sums.sums();
  const int64_t stride = sums.stride(), hidden = p.hidden, width = tile.width, items = tile.items;
  float *inside = tile.inside, *grad_queries = static_cast<float*>(p.grad_query.data);
  const NarrowTile::Offsets at = tile.offsets(p.grad_query);
  const float *slopes = tile.slopes, *weights = tile.v;
  const int rows = tile.rows;
  fill(grad_v, width, 0);
  for (int r = 0; r < kRows; ++r) {
    for_vectors(0, hidden, [&](int64_t h, auto lanes) PTR_FAST_LAMBDA {
      const Vec v = load(weights + h);
      Vec for_query{}, for_v{};
      for (int64_t i = r; i < items; i += kRows) {
        const int32_t key = tile.key[i];
        Vec grad{};
        if (key >= 0) {
          const Vec t = load(inside + i * width + h);
          grad = (grads[i] * v) * (slopes ? load(slopes + i * width + h) : 1.0f - t * t);
          for_v += grads[i] * t;
          for_query += grad;
          if (grad_keys) add_vector(grad_keys + key * stride + h, grad, lanes, stride % kLanes == 0);
        }
        store(inside + i * width + h, grad);
      }
      store(grad_v + h, load(grad_v + h) + for_v);
      if (grad_queries && r < rows) lanes.store(grad_queries + at.of[r] + h, for_query);
    });
  }
}

// The gradient of `kCount` rows of feature_weight, from row `first` on, into `to` [kCount, kMostUnits].
template <int kCount>
void through_features(const NarrowTile& tile, int64_t first, float (*to)[NarrowTile::kMostUnits]) {
  for (int64_t h = 0; h < tile.width; h += kLanes) {
    Vec sums[kCount] = {};
    for (int i = 0; i < tile.items; ++i) {
      const Vec grad = load(tile.inside + i * tile.width + h);
      for (int f = 0; f < kCount; ++f) sums[f] += tile.features[i][first + f] * grad;
    }
    for (int f = 0; f < kCount; ++f) store(to[f] + h, sums[f]);
  }
}

void add_feature_weight(const NarrowTile& tile, const ParameterGradient& total, int part) {
  const AttendParams& p = tile.p;
  float sums[NarrowTile::kMostUnits][NarrowTile::kMostUnits];
  int64_t f = 0;
  for (; f + 8 <= p.feature_count; f += 8) through_features<8>(tile, f, sums + f);
  for (; f + 2 <= p.feature_count; f += 2) through_features<2>(tile, f, sums + f);
  if (f < p.feature_count) through_features<1>(tile, f, sums + f);
  const int64_t offset = tile.first_offset(p.grad_feature_weight);
  for (f = 0; f < p.feature_count; ++f) total.add(part, offset + f * p.hidden, sums[f], p.hidden);
}

}  // namespace

void attend_narrow_backward(const AttendParams& p, int threads) {
  const Schedule schedule(p, threads, narrow_bundle(p));
  const PerPart<GroupGradient> keys(schedule.row_parts), values(schedule.row_parts);
  const ParameterGradient grad_v(p.grad_v, p.v_count * p.hidden, schedule.row_parts);
  const ParameterGradient grad_feature_weight(
      p.grad_feature_weight, p.feature_weight_count * p.feature_count * p.hidden, schedule.row_parts);
  for_parts(schedule.row_parts, threads, [&](int part) {
    NarrowTile tile(schedule, p.scores.data != nullptr);
    alignas(64) float grads[NarrowTile::kMostItems];
    Buffer<float> tiles_v(tile.width), spare(kRows * padded(p.value_size));
    schedule.for_groups(part, [&](Range stretch) {
      keys[part].open(schedule, p.grad_key, p.hidden, p.add_to_grad_key, stretch, 1);
      values[part].open(schedule, p.grad_value, p.value_size, p.add_to_grad_value, stretch, 1);
      tile.for_tiles(stretch, [&] {
        tile.activate();
        find_grad_scores(tile, grads, values[part], spare);
        through_tanh(tile, grads, keys[part], tiles_v);
        grad_v.add(part, tile.first_offset(p.grad_v), tiles_v, p.hidden);
        if (p.grad_feature_weight.data) add_feature_weight(tile, grad_feature_weight, part);
        keys[part].count_rows(tile.rows);
        values[part].count_rows(tile.rows);
      });
      keys[part].settle();
      values[part].settle();
    });
  });
  for (int part = 1; part < schedule.row_parts; ++part) {
    keys[part].hand_over(threads);
    values[part].hand_over(threads);
  }
  grad_v.finish();
  grad_feature_weight.finish();
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
