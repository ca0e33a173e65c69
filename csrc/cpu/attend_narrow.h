// A path for narrow heads over a few candidates, as in graph networks, where setting up one row at a time
// would cost more than its arithmetic. It takes rows a tile at a time. Hidden units lie in the lanes for the
// tanh, and rows for the softmax, which so needs no sums across lanes.
#pragma once

#include "cpu/attend_features.h"
#include "cpu/attend_schedule.h"
#include "cpu/distribution.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

// Whether a call, forward or backward, can take this path.
bool is_narrow(const AttendParams& p);
void attend_narrow(const AttendParams& p, int threads);
void attend_narrow_backward(const AttendParams& p, int threads);

// Up to kRows queries of one group. Item s · kRows + r is slot s of row r.
struct NarrowTile {
  static constexpr int kRows = 16, kMostSlots = 32, kMostUnits = 32, kMostItems = kRows * kMostSlots;
  static constexpr float kZeros[kMostUnits] = {};

  NarrowTile(const AttendParams& params, bool from_saved_scores)
      : p(params),
        items(static_cast<int>(p.slots) * kRows),
        width(padded(p.hidden)),
        inside(items * width),
        from_saved_scores_(from_saved_scores) {}

  // Calls body() for each tile in a stretch of one group's rows.
  template <class Body>
  void for_tiles(Range stretch, Body body) {
    const int64_t run = p.grid.size[p.grid.rank - 1];
    for (int64_t row = stretch.begin; row < stretch.end; row += rows) {
      if (++tiles_seen_ % 256 == 0) check_interruption();
      rows = static_cast<int>(smaller<int64_t>(kRows, smaller(stretch.end - row, run - row % run)));
      at_ = coordinates_of(p.grid, row);
      if (row == stretch.begin) {
        feature_sums_.open(first_row(p.v), first_row(p.feature_weight), p.feature_weight.slot_stride,
                           p.feature_count, p.hidden);
      }
      p.candidates.dtype == DType::kInt64 ? list_keys<int64_t>() : list_keys<int32_t>();
      body();
    }
  }

  template <class T = float>
  T* first_row(const Operand& operand) const {
    return static_cast<T*>(operand.data) + offset_of(operand, p.grid, at_);
  }
  int64_t row_stride(const Operand& operand) const { return operand.grid_stride[p.grid.rank - 1]; }

  // From an operand over [rows, slots] to items, and back.
  void gather(float* to, const Operand& from) const {
    const float* first = first_row(from);
    const int64_t down = row_stride(from), across = from.slot_stride;
    if (rows < kRows) fill(to, items, 0);
    for (int r = 0; r < rows; ++r) {
      for (int s = 0; s * kRows < items; ++s) to[s * kRows + r] = first[r * down + s * across];
    }
  }
  void scatter(const Operand& to, const float* from) const {
    float* first = first_row(to);
    const int64_t down = row_stride(to), across = to.slot_stride;
    for (int r = 0; r < rows; ++r) {
      for (int s = 0; s * kRows < items; ++s) first[r * down + s * across] = from[s * kRows + r];
    }
  }

  PTR_FAST_INLINE Vec where_kept(int item, Vec x, float elsewhere) const {
    return load_as<Ints>(key + item) >= 0 ? x : splat(elsewhere);
  }

  // inside = tanh(query + key + features @ feature_weight). A masked item gets rubbish.
  __attribute__((noinline)) void activate() {
    const int64_t count = p.feature_count;
    // The query and key come last: they may be huge and cancel, which would cost the features their digits.
    const int64_t last = count >= 8 ? 8 : 0;
    int64_t f = last;
    if (f < count) fill(inside, items * width, 0);
    for (; f + 4 <= count; f += 4) add_features<4, false>(f, true);
    for (; f < count; ++f) add_features<1, false>(f, true);
    last ? add_features<8, true>(0, last < count) : add_features<0, true>(0, last < count);
    const auto needs = feature_sums_.needs(items, [&](int i) PTR_FAST_LAMBDA { return features[i]; });
    if (needs.float64) redo_large_items();
    slopes = needs.exact_slope && p.grad_feature_weight.data ? slope_memory_.reserve(items * width) : nullptr;
    // In two short loops, the processor overlaps twice as many of the long chains of latencies.
    float *begin = inside, *end = begin + items * width;
    if (slopes) return activate_with_slopes();
    for (float* x = begin; x < end; x += kLanes) store(x, expm1_of_twice(load(x)));
    for (float* x = begin; x < end; x += kLanes) store(x, tanh_given(load(x)));
  }

  // From `inside` to `scores`, which are -inf where masked.
  __attribute__((noinline)) void score() {
    const float *v = first_row(p.v), *from = inside;
    const int64_t step = width, count = items;
    for_vectors(0, p.hidden, [&](int64_t h, auto lanes) PTR_FAST_LAMBDA {
      const Vec part = lanes.load(v + h);
      for (int64_t i = 0; i < count; i += 4) {
        Vec terms[4];
        for (int k = 0; k < 4; ++k) terms[k] = part * load(from + (i + k) * step + h);
        Quad& sums = *reinterpret_cast<Quad*>(scores + i);
        sums = h ? sums + sums_of(terms) : sums_of(terms);
      }
    });
    for (int i = 0; i < items; i += kLanes) store(scores + i, where_kept(i, load(scores + i), -kInf));
  }

  // From `scores` to `weights`.
  __attribute__((noinline)) void softmax() {
    for (int r = 0; r < kRows; r += kLanes) {
      Vec peak = splat(-kInf), sum{};
      for (int i = r; i < items; i += kRows) {
        Vec logits = load(scores + i);
        if (p.clip != 0 || p.temperature != 1)
          logits = where_kept(i, logits_of(logits, p.clip, p.temperature), -kInf);
        store(weights + i, logits);
        peak = raise_to(peak, logits);
      }
      peak = peak == -kInf ? Vec{} : peak;
      for (int i = r; i < items; i += kRows) {
        const Vec term = exp(load(weights + i) - peak);
        store(weights + i, term);
        sum += term;
      }
      const Vec inverse = sum == 0 ? Vec{} : 1.0f / sum;
      for (int i = r; i < items; i += kRows)
        store(weights + i, where_kept(i, load(weights + i) * inverse, 0));
    }
  }

  const AttendParams& p;
  const int items;
  const int64_t width;
  int rows = 0;
  Buffer<float> inside;                 // [items, width]
  float* slopes = nullptr;              // tanh's, in the same shape, where 1 - tanh² is too coarse
  alignas(64) int32_t key[kMostItems];  // -1 where masked, and past the last row
  const float* features[kMostItems];    // zeros where masked
  alignas(64) float scores[kMostItems], weights[kMostItems];

 private:
  unsigned tiles_seen_ = 0;

  // Sums `kCount` features, from `first` on, what `inside` holds if `has_sums`, and if `kEnds` the query and
  // key.
  template <int kCount, bool kEnds>
  __attribute__((noinline)) void add_features(int64_t first, bool has_sums) {
    const float *queries = first_row(p.query), *keys = first_row(p.key);
    const int64_t key_stride = p.key.slot_stride, step = width, count = items;
    for_vectors(0, p.hidden, [&](int64_t h, auto lanes) PTR_FAST_LAMBDA {
      Vec weight[kCount + 1];
      for (int f = 0; f < kCount; ++f)
        weight[f] = lanes.load(first_row(p.feature_weight) + (first + f) * p.feature_weight.slot_stride + h);
      for (int r = 0; r < kRows; ++r) {
        const Vec query = r < rows ? lanes.load(queries + r * row_stride(p.query) + h) : Vec{};
        float* to = inside + r * step + h;
        for (int64_t i = r; i < count; i += kRows, to += kRows * step) {
          Vec sums[2] = {has_sums ? load(to) : Vec{}, {}};
          for (int f = 0; f < kCount; ++f) sums[f % 2] += features[i][first + f] * weight[f];
          const Vec pair = kEnds ? query + lanes.load(keys + larger(key[i], 0) * key_stride + h) : Vec{};
          store(to, lanes.only(pair + (sums[0] + sums[1]), 0));
        }
      }
    });
  }

  void activate_with_slopes() {
    float *tanhs = inside, *beside = slopes;
    const int64_t count = items * width;
    for (int64_t i = 0; i < count; i += kLanes) {
      const ExpOfTwice e = exp_of_twice(load(tanhs + i));
      store(tanhs + i, e.less_one), store(beside + i, e.whole);
    }
    for (int64_t i = 0; i < count; i += kLanes) {
      const TanhAndSlope both = tanh_and_slope_given({load(tanhs + i), load(beside + i)});
      store(tanhs + i, both.tanh), store(beside + i, both.slope);
    }
  }

  __attribute__((noinline)) void redo_large_items() {
    const float *queries = first_row(p.query), *keys = first_row(p.key);
    for (int i = 0; i < items; ++i) {
      if (key[i] < 0 || !feature_sums_.needs(1, [&](int) PTR_FAST_LAMBDA { return features[i]; }).float64)
        continue;
      feature_sums_.sum_in_float64(inside + i * width, queries + i % kRows * row_stride(p.query),
                                   keys + key[i] * p.key.slot_stride, features[i]);
    }
  }

  template <class Index>
  void list_keys() {
    const Index* candidates = first_row<Index>(p.candidates);
    const int64_t down = row_stride(p.candidates), across = p.candidates.slot_stride, keys = p.keys;
    const float* table = p.features.data ? first_row(p.features) : kZeros;
    const int64_t feature_down = row_stride(p.features), feature_across = p.features.slot_stride;
    const int slots = items / kRows;
    for (int i = 0; rows < kRows && i < items; ++i) drop(i);
    for (int r = 0; r < rows; ++r) {
      for (int s = 0; s < slots; ++s) {
        const int64_t candidate = candidates[r * down + s * across];
        key[s * kRows + r] = static_cast<int32_t>(candidate);
        features[s * kRows + r] = table + r * feature_down + s * feature_across;
        if (__builtin_expect(static_cast<uint64_t>(candidate) < static_cast<uint64_t>(keys), 1)) continue;
        if (candidate != -1) index_out_of_range("candidates", candidate, keys);
        drop(s * kRows + r);
      }
    }
    if (from_saved_scores_) {
      gather(scores, p.scores);
      for (int i = 0; i < items; i += kLanes) {
        for (uint32_t gone = lanes_where(load(scores + i) == -kInf); gone; gone &= gone - 1)
          drop(i + __builtin_ctz(gone));
      }
    } else if (p.mask.data) {
      const uint8_t* mask = first_row<uint8_t>(p.mask);
      for (int r = 0; r < rows; ++r) {
        for (int s = 0; s < slots; ++s) {
          if (!mask[r * row_stride(p.mask) + s * p.mask.slot_stride]) drop(s * kRows + r);
        }
      }
    }
  }

  void drop(int item) { key[item] = -1, features[item] = kZeros; }

  const bool from_saved_scores_;
  Coordinates at_;
  FeatureSums feature_sums_;
  Buffer<float> slope_memory_;
};

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
