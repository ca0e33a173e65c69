// A path for narrow rows: a few keys or candidates, and few hidden units, as in graph networks. Setting up
// one such row at a time would cost more than its arithmetic, so they go a tile at a time. Hidden units lie
// in the lanes for the tanh, and rows for the softmax, which so needs no sums across lanes.
#pragma once

#include "cpu/attend_features.h"
#include "cpu/attend_schedule.h"
#include "cpu/attend_table.h"
#include "cpu/distribution.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

// Whether a call can take this path, and gains by it.
bool is_narrow(const AttendParams& p, bool backward);
Schedule::Bundle narrow_bundle(const AttendParams& p);
void attend_narrow(const AttendParams& p, int threads);
void attend_narrow_backward(const AttendParams& p, int threads);

// Up to kRows queries of one bundle. Item s · kRows + r is slot s of row r.
struct NarrowTile {
  static constexpr int kRows = 16, kMostSlots = 32, kMostUnits = 32, kMostItems = kRows * kMostSlots;
  static constexpr float kZeros[kMostUnits] = {};

  struct Offsets {
    int64_t of[kRows];
  };

  NarrowTile(const Schedule& schedule, bool from_saved_scores)
      : p(schedule.params),
        items(static_cast<int>(p.slots) * kRows),
        width(padded(p.hidden)),
        v(width),
        inside(items * width),
        keys(p.key, p.keys, p.hidden),
        values(p.value, p.keys, p.value_size),
        schedule_(schedule),
        from_saved_scores_(from_saved_scores),
        query_memory_(kRows * width) {
    for (int i = 0; !p.features.data && i < items; ++i) features[i] = kZeros;
  }

  // Calls body() for each tile in a stretch of one bundle's rows.
  template <class Body>
  void for_tiles(Range stretch, Body body) {
    const Range groups = schedule_.groups_around(stretch.begin);
    const int64_t first_row = groups.begin * p.group_rows;
    keys.open_several(p.grid, first_row, p.group_rows, groups.end - groups.begin);
    values.open_several(p.grid, first_row, p.group_rows, groups.end - groups.begin);
    int32_t first_key = static_cast<int32_t>((stretch.begin - first_row) / p.group_rows * p.keys);
    int64_t rows_left = p.group_rows - stretch.begin % p.group_rows;
    for (int64_t row = stretch.begin; row < stretch.end; row += rows) {
      if (++tiles_seen_ % 256 == 0) check_interruption();
      rows = static_cast<int>(smaller<int64_t>(kRows, stretch.end - row));
      first_row_ = row, at_ = coordinates_of(p.grid, row);
      if (row == stretch.begin) open_head();
      for (int r = 0; !p.candidates.data && r < rows; ++r) {
        key[r] = first_key;
        if (--rows_left == 0) rows_left = p.group_rows, first_key += static_cast<int32_t>(p.keys);
      }
      list_items();
      view_rows(queries_, query_memory_, p.query, p.hidden);
      body();
    }
  }

  int64_t first_offset(const Operand& operand) const { return offset_of(operand, p.grid, at_); }

  Offsets offsets(const Operand& operand) const {
    Offsets found;
    const int last = p.grid.rank - 1;
    const int64_t down = operand.grid_stride[last], run = p.grid.size[last];
    int64_t offset = first_offset(operand), along = at_.along[last];
    if (along + rows <= run) {
      for (int r = 0; r < kRows; ++r) found.of[r] = offset + r * down;
      return found;
    }
    RowCursor cursor(p.grid, first_row_);
    for (int r = 0; r < rows; ++r, cursor.advance()) found.of[r] = cursor.offset(operand);
    return found;
  }

  // Points at each row's `count` floats, which go to `spare` if they need converting.
  void view_rows(const float* (&found)[kRows], float* spare, const Operand& from, int64_t count) const {
    const Offsets at = offsets(from);
    for (int r = 0; r < rows; ++r)
      found[r] = view_row(spare + r * padded(count), from, at.of[r], from.slot_stride, count);
  }

  // From an operand over [rows, slots] to items, and back.
  void gather(float* to, const Operand& from, int64_t slots) const {
    const auto fetch = [&](auto* found) {
      for (int64_t i = 0; rows < kRows && i < slots * kRows; ++i) found[i] = 0;
      for_cells(from, slots, [&](int item, int64_t offset) PTR_FAST_LAMBDA {
        found[item] = static_cast<decltype(found)>(from.data)[offset];
      });
    };
    if (from.dtype == DType::kFloat32) return fetch(to);
    uint16_t halves[kMostItems];
    fetch(halves);
    read_row(to, {halves, from.dtype, {}, 1, 1}, 0, 1, slots * kRows);
  }
  void scatter(const Operand& to, const float* from, int64_t slots) const {
    const auto put = [&](auto* target, auto* source) {
      for_cells(to, slots, [=](int item, int64_t offset) PTR_FAST_LAMBDA { target[offset] = source[item]; });
    };
    if (to.dtype == DType::kFloat32) return put(floats_at(to, 0), from);
    uint16_t halves[kMostItems];
    write_row({halves, to.dtype, {}, 1, 1}, 0, 1, from, slots * kRows);
    put(static_cast<uint16_t*>(to.data), halves);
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
    if (count == 0)
      add_pairs();
    else
      last ? add_features<8, true>(0, last < count) : add_features<0, true>(0, true);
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
    const float *weight = v, *from = inside;
    const int64_t step = width, count = items;
    for (int64_t i = 0; i < count; i += 4, from += 4 * step) {
      Vec sums[4];
      for (int k = 0; k < 4; ++k) sums[k] = load(weight) * load(from + k * step);
      for (int64_t h = kLanes; h < step; h += kLanes) {
        for (int k = 0; k < 4; ++k) sums[k] += load(weight + h) * load(from + k * step + h);
      }
      *reinterpret_cast<Quad*>(scores + i) = sums_of(sums);
    }
    for (int i = 0; i < items; i += kLanes) store(scores + i, where_kept(i, load(scores + i), -kInf));
  }

  // From `scores` to `weights`, or to their logarithms.
  template <bool kLog = false>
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
        if (!kLog) store(weights + i, term);
        sum += term;
      }
      const Vec normalizer = kLog ? log(sum) : sum == 0 ? Vec{} : 1.0f / sum;
      for (int i = r; i < items; i += kRows) {
        const Vec x = load(weights + i);
        store(weights + i, kLog ? log_probability(x, peak, normalizer) : where_kept(i, x * normalizer, 0));
      }
    }
  }

  const AttendParams& p;
  const int items;
  const int64_t width;
  int rows = 0;
  Buffer<float> v;
  Buffer<float> inside;                 // [items, width]
  float* slopes = nullptr;              // tanh's, in the same shape, where 1 - tanh² is too coarse
  alignas(64) int32_t key[kMostItems];  // -1 where masked, and past the last row
  const float* features[kMostItems];    // zeros where masked
  alignas(64) float scores[kMostItems], weights[kMostItems];
  int target[kRows];  // a slot, or -1
  GroupTable keys, values;

 private:
  void open_head() {
    read_row(v, p.v, first_offset(p.v), p.v.slot_stride, p.hidden);
    if (!p.features.data) return;
    feature_weight_ = floats_at(p.feature_weight, first_offset(p.feature_weight));
    feature_sums_.open(v, feature_weight_, p.feature_weight.slot_stride, p.feature_count, p.hidden);
  }

  // Calls body(item, offset) for the first `slots` slots of each row.
  template <class Body>
  PTR_FAST_INLINE void for_cells(const Operand& operand, int64_t slots, Body body) const {
    const Offsets at = offsets(operand);
    const int64_t across = operand.slot_stride;
    const int count = rows;
    for (int s = 0; s < slots; ++s) {
#pragma GCC unroll 4
      for (int r = 0; r < count; ++r) body(s * kRows + r, at.of[r] + s * across);
    }
  }

  // Sums `kCount` features, from `first` on, what `inside` holds if `has_sums`, and if `kEnds` the query and
  // key.
  template <int kCount, bool kEnds>
  __attribute__((noinline)) void add_features(int64_t first, bool has_sums) {
    const float* table = keys.floats;
    const int64_t key_stride = keys.stride, step = width, count = items;
    for_vectors(0, p.hidden, [&](int64_t h, auto lanes) PTR_FAST_LAMBDA {
      Vec weight[kCount + 1];
      for (int f = 0; f < kCount; ++f)
        weight[f] = lanes.load(feature_weight_ + (first + f) * p.feature_weight.slot_stride + h);
      for (int r = 0; r < kRows; ++r) {
        const Vec query = r < rows ? lanes.load(queries_[r] + h) : Vec{};
        float* to = inside + r * step + h;
        for (int64_t i = r; i < count; i += kRows, to += kRows * step) {
          Vec sums[2] = {has_sums ? load(to) : Vec{}, {}};
          for (int f = 0; f < kCount; ++f) sums[f % 2] += features[i][first + f] * weight[f];
          const Vec pair = kEnds ? query + lanes.load(table + larger(key[i], 0) * key_stride + h) : Vec{};
          store(to, lanes.only(pair + (sums[0] + sums[1]), 0));
        }
      }
    });
  }

  void add_pairs() {
    const float* table = keys.floats;
    const int64_t key_stride = keys.stride, step = width, hidden = p.hidden, count = items;
    if (rows < kRows) fill(inside, count * step, 0);
    for (int r = 0; r < rows; ++r) {
      for (int64_t i = r; i < count; i += kRows) {
        const float *query = queries_[r], *its_key = table + larger(key[i], 0) * key_stride;
        float* to = inside + i * step;
        for_vectors(0, hidden, [&](int64_t h, auto lanes) PTR_FAST_LAMBDA {
          store(to + h, lanes.load(query + h) + lanes.load(its_key + h));
        });
      }
    }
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
    for (int i = 0; i < items; ++i) {
      if (key[i] < 0 || !feature_sums_.needs(1, [&](int) PTR_FAST_LAMBDA { return features[i]; }).float64)
        continue;
      feature_sums_.sum_in_float64(inside + i * width, queries_[i % kRows],
                                   keys.floats + key[i] * keys.stride, features[i]);
    }
  }

  // Without candidates, `key` comes with each row's first one.
  void list_items() {
    if (p.candidates.data) {
      p.candidates.dtype == DType::kInt64 ? list_candidates<int64_t>() : list_candidates<int32_t>();
    } else {
      for (int r = rows; r < kRows; ++r) key[r] = -1;
      for (int i = kRows; i < items; ++i) key[i] = key[i % kRows] < 0 ? -1 : key[i % kRows] + i / kRows;
    }
    if (from_saved_scores_) {
      gather(scores, p.scores, p.slots);
      for (int i = 0; i < items; ++i) key[i] |= -int32_t{scores[i] == -kInf};
    } else if (const auto* mask = static_cast<const uint8_t*>(p.mask.data)) {
      for_cells(p.mask, p.slots,
                [&](int i, int64_t offset) PTR_FAST_LAMBDA { key[i] |= -int32_t{!mask[offset]}; });
    }
    if (p.target.data) find_targets();
    if (const auto* table = static_cast<const float*>(p.features.data)) {
      for (int i = 0; rows < kRows && i < items; ++i) features[i] = kZeros;
      for_cells(p.features, p.slots, [&](int i, int64_t offset) PTR_FAST_LAMBDA {
        features[i] = key[i] < 0 ? kZeros : table + offset;
      });
    }
  }

  template <class Index>
  void list_candidates() {
    const auto* candidates = static_cast<const Index*>(p.candidates.data);
    const int64_t count = p.keys;
    for (int i = 0; rows < kRows && i < items; ++i) key[i] = -1;
    for_cells(p.candidates, p.slots, [&](int i, int64_t offset) PTR_FAST_LAMBDA {
      const int64_t candidate = candidates[offset];
      if (static_cast<uint64_t>(candidate) + 1 > static_cast<uint64_t>(count))
        index_out_of_range("candidates", candidate, count);
      key[i] = static_cast<int32_t>(candidate);
    });
  }

  // A row whose loss is a constant keeps no slots.
  void find_targets() {
    const Offsets at = offsets(p.target);
    for (int r = 0; r < rows; ++r) {
      const int64_t wanted = index_at(p.target, at.of[r]);
      if (wanted >= p.slots) index_out_of_range("target", wanted, p.slots);
      target[r] = static_cast<int>(larger<int64_t>(wanted, -1));
      if (wanted >= 0 && key[wanted * kRows + r] >= 0) continue;
      for (int i = r; i < items; i += kRows) key[i] = -1;
    }
  }

  const Schedule& schedule_;
  const bool from_saved_scores_;
  unsigned tiles_seen_ = 0;
  int64_t first_row_ = 0;
  Coordinates at_;
  const float *queries_[kRows], *feature_weight_ = nullptr;
  FeatureSums feature_sums_;
  Buffer<float> query_memory_, slope_memory_;
};

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
