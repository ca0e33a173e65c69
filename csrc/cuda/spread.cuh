// What the two kernels of the spreading pass share. Units do not mix in it, so a lane has one unit and needs
// no other lane's sums. A worker is a block, and takes 32 units of some rows and slots of one group. Where
// several workers share a row or a key, each writes its own partial sum, and a second kernel adds those in a
// fixed order.
#pragma once

#include "cuda/pairs.cuh"

namespace ptr_fast::cuda {

constexpr int kKeysInLane = 16;
constexpr int kTileRows = 32, kTileWarps = 4, kTileKeys = kTileWarps * kKeysInLane;

PTR_FAST_DEVICE Operand plain(void* floats) { return {floats, DType::kFloat32, {}, 1, 1}; }

// Candidates send a key's terms from anywhere. Integer sums do not depend on their order, so the terms are
// added in fixed point, scaled by the largest, which an earlier pass finds. They are even; bit 0 marks NaN.
struct FixedSums {
  unsigned long long* sums;  // [groups, keys, units]
  uint32_t* peak;            // the magnitude of the largest finite term
  int count_bits;            // no sum has more than 2^count_bits terms
  bool measuring;

  PTR_FAST_DEVICE double scale() const {
    return ldexp(1.0, 61 - count_bits - (static_cast<int>(*peak >> 23) - 126));
  }
};

struct Spread {
  Pairs pairs;
  Weights weights;
  bool weights_packed;
  int64_t row_parts, slot_parts, rows_per_part, slots_per_part;
  Operand to_query;  // float32; slot part i adds i · query_part_stride
  int64_t query_part_stride;
  bool to_query_packed;
  Total to_key;              // [row parts, groups, keys, units]
  float* to_v;               // [parts, groups, units]; in the tiled kernel, each warp is a part
  float* to_feature_weight;  // [parts, groups, features, units]
  FixedSums fixed;

  PTR_FAST_ANYWHERE int64_t workers() const {
    return pairs.chunk.groups * row_parts * slot_parts * divide_up(pairs.units, kWarp);
  }
};

struct Worker {
  PTR_FAST_DEVICE explicit Worker(const Spread& s) {
    const Pairs& p = s.pairs;
    uint32_t number = blockIdx.x;
    first_unit = Place::take(number, divide_up(p.units, kWarp)) * kWarp;
    slot_part = Place::take(number, s.slot_parts), row_part = Place::take(number, s.row_parts),
    group = number;
    first_row = p.chunk.row(group, row_part * s.rows_per_part);
    rows = smaller(s.rows_per_part, p.chunk.rows - row_part * s.rows_per_part);
    first_slot = slot_part * s.slots_per_part;
    slots = smaller<int64_t>(s.slots_per_part, p.slots - first_slot);
    unit = first_unit + threadIdx.x % kWarp, has_unit = unit < p.units;
    const Place place(p.grid, first_row);
    key_at = place.in(p.key) + unit * p.key.unit_stride;
    v = p.v.data ? load_one(p.v, place.in(p.v) + unit * p.v.unit_stride, has_unit) : 1.0f;
  }

  PTR_FAST_DEVICE int64_t part(const Spread& s) const { return row_part * s.slot_parts + slot_part; }

  // These two take kKeysInLane of the worker's slots, from the `first` on.
  PTR_FAST_DEVICE void load_keys(float (&to)[kKeysInLane], const Pairs& p, uint32_t first) const {
    const int64_t at = key_at + (int64_t{first_slot} + first) * p.key.slot_stride;
    const int count = has_unit && p.key.data ? slots - first : 0;
    load_each(to, p.key, Run{at, p.key.slot_stride, count});
  }

  PTR_FAST_DEVICE void store_key_sums(const Spread& s, uint32_t first,
                                      const float (&sums)[kKeysInLane]) const {
    const Pairs& p = s.pairs;
    if (!s.to_key.data || !has_unit) return;
    const int64_t units = p.units, key = (row_part * p.chunk.groups + group) * p.keys + first_slot + first;
    const Run run = {key * units + unit, units, static_cast<int>(slots - first)};
    float totals[kKeysInLane] = {};
    if (s.to_key.started) read<float>(totals, plain(s.to_key.data), run);
#pragma unroll
    for (int j = 0; j < kKeysInLane; ++j) totals[j] = fmaf(sums[j], v, totals[j]);
    write<float>(plain(s.to_key.data), totals, run);
  }

  int64_t key_at;
  uint32_t group, first_row;
  int row_part, slot_part, rows, first_slot, slots, first_unit, unit;
  bool has_unit;
  float v;
};

// One lane's sums over the pairs of one query.
struct QuerySums {
  float query = 0, v = 0;

  // Adds a pair whose tanh is t. Both `key_sum` and `query` still lack the factor v.
  PTR_FAST_DEVICE void add_tanh(float weight, float t, float& key_sum) {
    add_tanh(weight, t, fmaf(-t, t, 1.0f), key_sum);
  }
  PTR_FAST_DEVICE void add_tanh(float weight, float t, float slope, float& key_sum) {
    query = fmaf(weight, slope, query), key_sum = fmaf(weight, slope, key_sum), v = fmaf(weight, t, v);
  }

  PTR_FAST_DEVICE void add_product(float weight, float q, float k, float& key_sum) {
    query = fmaf(weight, k, query), key_sum = fmaf(weight, q, key_sum);
  }

  PTR_FAST_DEVICE void add_with_exact_slope(float weight, float inside, float& key_sum) {
    float slope;
    const float t = tanh_and_slope(is_skipped(weight) ? 0.0f : inside, slope);
    add_tanh(weight, t, slope, key_sum);
  }

  // For any values at all.
  template <bool kTanh>
  PTR_FAST_DEVICE void add(float weight, float q, float k, float& key_sum) {
    const bool skipped = is_skipped(weight);
    kTanh ? add_tanh(weight, tanh_of(skipped ? 0.0f : q + k), key_sum)
          : add_product(weight, skipped ? 0.0f : q, skipped ? 0.0f : k, key_sum);
  }
};

void spread_tiled(const Stream& stream, const Spread& s);
void spread_direct(const Stream& stream, const Spread& s);

}  // namespace ptr_fast::cuda
