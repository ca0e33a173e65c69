#include "cpu/attend_narrow.h"
#include "cpu/attend_sums.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {
namespace {

constexpr int kRows = NarrowTile::kRows;

// Adds the contexts' share to `grads`, the gradient of the weights, and sums the values' gradient.
void through_values(const NarrowTile& tile, float* grads, const GroupGradient& sums) {
  const AttendParams& p = tile.p;
  float* grad_values = sums.sums();
  const float* values = tile.first_row(p.value);
  const int64_t stride = p.value.slot_stride, size = p.value_size, sum_stride = sums.stride();
  const int64_t first = tile.first_row(p.grad_out) - floats_at(p.grad_out, 0);
  float grad_contexts[kRows][NarrowTile::kMostUnits];
  for (int r = 0; r < tile.rows; ++r)
    read_row(grad_contexts[r], p.grad_out, first + r * tile.row_stride(p.grad_out), p.grad_out.slot_stride,
             size);
  for_vectors(0, size, [&](int64_t d, auto lanes) PTR_FAST_LAMBDA {
    for (int i = 0; i < tile.items; i += 4) {
      Vec products[4] = {};
      for (int k = 0; k < 4; ++k) {
        const int32_t key = tile.key[i + k];
        if (key < 0) continue;
        const Vec grad = load(grad_contexts[i % kRows + k] + d);
        products[k] = grad * lanes.load(values + key * stride + d);
        if (!grad_values) continue;
        float* sum = grad_values + key * sum_stride + d;
        lanes.store(sum, lanes.load(sum) + tile.weights[i + k] * grad);
      }
      *reinterpret_cast<Quad*>(grads + i) += sums_of(products);
    }
  });
}

// Turns `grads` from the gradient of the weights into that of the scores.
void through_softmax(const NarrowTile& tile, float* grads) {
  const AttendParams& p = tile.p;
  for (int r = 0; r < kRows; r += kLanes) {
    Vec mean{};
    for (int i = r; i < tile.items; i += kRows)
      mean += tile.where_kept(i, load(grads + i) * load(tile.weights + i), 0);
    for (int i = r; i < tile.items; i += kRows) {
      const Vec t = p.clip != 0 ? tanh(load(tile.scores + i)) : Vec{};
      const Vec slope = p.clip != 0 ? p.clip * (1.0f - t * t) : splat(1);
      store(grads + i, load(tile.weights + i) * (load(grads + i) - mean) * slope / p.temperature);
    }
  }
}

// Replaces each tanh by the gradient of its argument, and finds those of the queries, the keys and v.
void through_tanh(NarrowTile& tile, const float* grads, const GroupGradient& sums, float* grad_v) {
  const AttendParams& p = tile.p;
  float* grad_keys = sums.sums();
  const int64_t stride = sums.stride();
  const int64_t hidden = p.hidden, width = tile.width, down = tile.row_stride(p.grad_query);
  float *inside = tile.inside, *grad_queries = p.grad_query.data ? tile.first_row(p.grad_query) : nullptr;
  const float* slopes = tile.slopes;
  for_vectors(0, hidden, [&](int64_t h, auto lanes) PTR_FAST_LAMBDA {
    const Vec v = lanes.load(tile.first_row(p.v) + h);
    Vec for_v{};
    for (int r = 0; r < kRows; ++r) {
      Vec for_query{}, rows_for_v{};
      for (int i = r; i < tile.items; i += kRows) {
        const int32_t key = tile.key[i];
        Vec grad{};
        if (key >= 0) {
          const Vec t = load(inside + i * width + h);
          grad = (grads[i] * v) * (slopes ? load(slopes + i * width + h) : 1.0f - t * t);
          rows_for_v += grads[i] * t;
          for_query += grad;
          if (grad_keys)
            lanes.store(grad_keys + key * stride + h, lanes.load(grad_keys + key * stride + h) + grad);
        }
        store(inside + i * width + h, grad);
      }
      for_v += rows_for_v;
      if (grad_queries && r < tile.rows) lanes.store(grad_queries + r * down + h, for_query);
    }
    store(grad_v + h, for_v);
  });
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
  const int64_t offset = tile.first_row(p.grad_feature_weight) - floats_at(p.grad_feature_weight, 0);
  for (f = 0; f < p.feature_count; ++f) total.add(part, offset + f * p.hidden, sums[f], p.hidden);
}

}  // namespace

void attend_narrow_backward(const AttendParams& p, int threads) {
  const Schedule schedule(p, threads);
  const PerPart<GroupGradient> keys(schedule.row_parts), values(schedule.row_parts);
  const ParameterGradient grad_v(p.grad_v, p.v_count * p.hidden, schedule.row_parts);
  const ParameterGradient grad_feature_weight(
      p.grad_feature_weight, p.feature_weight_count * p.feature_count * p.hidden, schedule.row_parts);
  for_parts(schedule.row_parts, threads, [&](int part) {
    NarrowTile tile(p, p.scores.data != nullptr);
    alignas(64) float grads[NarrowTile::kMostItems], tiles_v[NarrowTile::kMostUnits];
    schedule.for_groups(part, [&](Range stretch) {
      keys[part].open(schedule, p.grad_key, p.hidden, p.add_to_grad_key, stretch, 1);
      values[part].open(schedule, p.grad_value, p.value_size, p.add_to_grad_value, stretch, 1);
      tile.for_tiles(stretch, [&] {
        tile.activate();
        if (p.mode == AttendMode::kScores) {
          tile.gather(grads, p.grad_out);
        } else {
          if (!p.scores.data) tile.score();
          tile.softmax();
          p.grad_weights.data ? tile.gather(grads, p.grad_weights) : fill(grads, tile.items, 0);
          if (p.grad_out.data) through_values(tile, grads, values[part]);
          through_softmax(tile, grads);
        }
        through_tanh(tile, grads, keys[part], tiles_v);
        if (p.grad_v.data)
          grad_v.add(part, tile.first_row(p.grad_v) - floats_at(p.grad_v, 0), tiles_v, p.hidden);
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
