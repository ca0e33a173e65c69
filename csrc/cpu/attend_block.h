// What attend's forward and backward passes share: a block of rows over one group's keys, and how it is
// scored.
#pragma once

#include "cpu/attend_features.h"
#include "cpu/attend_row.h"
#include "cpu/attend_schedule.h"
#include "cpu/attend_table.h"
#include "cpu/products.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

// A vector for each row of a block, summed over keys in two levels so that rounding does not grow with their
// number.
class RowSums {
 public:
  void start(int parts, int rows, int64_t width) {
    parts_ = parts, width_ = width, size_ = rows * width;
    memory_.zeroed(2 * parts * size_);
  }
  float* recent(int part, int row) const { return memory_ + 2 * part * size_ + row * width_; }
  void settle(int part) const {
    add_to(recent(part, 0) + size_, recent(part, 0), size_);
    fill(recent(part, 0), size_, 0);
  }
  // Once for each row, when every part has settled.
  float* finish(int row) const {
    float* total = recent(0, row) + size_;
    for (int part = 1; part < parts_; ++part) add_to(total, recent(part, row) + size_, width_);
    return total;
  }

 private:
  Buffer<float> memory_;
  int parts_ = 0;
  int64_t width_ = 0, size_ = 0;
};

class Block {
 public:
  Block(const Schedule& schedule, bool from_saved_scores)
      : p(schedule.params),
        hidden_width(padded(p.hidden)),
        value_width(padded(p.value_size)),
        feature_width(padded(p.feature_count)),
        row_stride(table_stride(p.hidden)),
        parts(schedule.key_parts),
        most_rows(schedule.block_rows()),
        rows(most_rows),
        schedule_(schedule),
        from_saved_scores_(from_saved_scores),
        staging_size_(kKeysAtOnce * (hidden_width + feature_width) + kValuesAtOnce * value_width),
        staging_(parts * staging_size_),
        parameters_((1 + p.feature_count) * row_stride),
        spans_(parts * most_rows),
        keys_(p.key, p.keys, p.hidden),
        values_(p.value, p.keys, p.value_size) {
    if (p.features.data) zeros_.zeroed(hidden_width);
    const int64_t width = padded(p.slots), arrays = p.mode == AttendMode::kScores ? 2 : 4;
    const bool one_list = Row::keeps_every_slot(p, from_saved_scores);
    const int64_t lists_per_row = one_list ? 0 : p.candidates.data ? 2 : 1;
    int32_t* list = lists_.reserve(one_list ? width : most_rows * lists_per_row * width);
    for (int32_t s = 0; one_list && s < p.slots; ++s) list[s] = s;
    float* memory = row_memory_.reserve(most_rows * (hidden_width + arrays * width));
    for (int r = 0; r < most_rows;
         ++r, memory += hidden_width + arrays * width, list += lists_per_row * width) {
      Row& row = rows[r];
      row.params = &p;
      row.slot = list, row.key = p.candidates.data ? list + width : list;
      row.query = memory, row.scores = memory + hidden_width, row.spare = row.scores + width;
      if (arrays == 4) row.logits = row.spare + width, row.probabilities = row.logits + width;
    }
  }

  // Calls body() for each block of `stretch`, whose rows lie in one group, with their slots listed and their
  // queries ready.
  template <class Body>
  void for_blocks(Range stretch, Body body) {
    RowCursor cursor(p.grid, stretch.begin);
    open_group(cursor);
    for (int64_t first = stretch.begin; first < stretch.end; first += most_rows) {
      check_interruption();
      row_count = static_cast<int>(smaller<int64_t>(most_rows, stretch.end - first));
      for (int r = 0; r < row_count; ++r, cursor.advance())
        rows[r].index = first + r, rows[r].at = cursor.at();
      for_rows([&](Row& row, int) { open_row(row); });
      cut_keys();
      for (int r = 0; schedule_.reuses_keys && !keys_.floats && r < row_count; ++r) {
        if (rows[r].count > 0 && !reads_exponentials(rows[r].form)) keys_.convert(converting_threads());
      }
      body();
    }
  }

  template <class Body>
  void for_rows(Body body) {
    const int used = smaller(parts, row_count);
    in_parts(used, [&](int part) {
      const Range mine = used == 1 ? Range{0, row_count} : share_of(row_count, part, used);
      for (int r = static_cast<int>(mine.begin); r < mine.end; ++r) body(rows[r], r);
    });
  }

  // Calls body(part, row, row number, first position, count) over all kept slots, tile by tile, and
  // settle(part) after every few hundred. A tile's keys, at `floats_per_key` each, fit in the first-level
  // cache.
  template <class Body, class Settle>
  void sweep(int64_t floats_per_key, Body body, Settle settle) {
    constexpr int64_t kTileFloats = 4608, kSegment = 512;
    int64_t tile = kSegment;
    while (row_count > 1 && tile > kKeysAtOnce && tile * floats_per_key > kTileFloats) tile /= 2;
    in_parts(parts, [&](int part) {
      const Range* spans = spans_ + part * most_rows;
      int64_t longest = 0;
      for (int r = 0; r < row_count; ++r) longest = larger(longest, spans[r].end - spans[r].begin);
      for (int64_t segment = 0; segment < longest; segment += kSegment) {
        for (int64_t done = segment; done < smaller(longest, segment + kSegment); done += tile) {
          for (int r = 0; r < row_count; ++r) {
            const int64_t begin = spans[r].begin + done, count = smaller(tile, spans[r].end - begin);
            if (count > 0) body(part, rows[r], r, begin, count);
          }
        }
        settle(part);
      }
    });
  }

  void score() {
    sweep(
        p.hidden,
        [&](int part, const Row& row, int, int64_t begin, int64_t count) {
          const KeyFinder find = key_finder(part, row, begin, count);
          score_run(row.form, row.scores + begin, query_of(row), weights, count, find);
        },
        [](int) {});
  }

  // Finds four of a row's keys, in the shape that its form wants and with their features added.
  struct KeyFinder {
    const Block& block;
    const Row& row;
    int part;
    int64_t begin, count;
    const int32_t* list;
    const float* table;  // absent if the keys must be staged
    int64_t stride;

    PTR_FAST_INLINE void operator()(FourRows& keys, int64_t i) const {
      if (table) return point_at(keys, table, stride, list + i, count - i);
      block.stage_keys(part, row, begin + i, count - i);
      for (int k = 0; k < kKeysAtOnce; ++k) keys[k] = block.staged_key(part, k);
    }
  };

  KeyFinder key_finder(int part, const Row& row, int64_t begin, int64_t count) const {
    const bool direct = !reads_exponentials(row.form);
    const float* table = !direct ? key_exp_ : p.features.data ? nullptr : keys_.floats;
    return {*this, row, part, begin, count, row.key + begin, table, direct ? keys_.stride : key_exp_stride_};
  }

  // With features, the query is added while staging: it may cancel a large key before that rounds the
  // features.
  const float* query_of(const Row& row) const { return p.features.data ? zeros_ : row.query; }

  // The features of the k-th of the four keys that this part found last.
  float* staged_features(int part, int k) const { return staged_key(part, kKeysAtOnce) + k * feature_width; }
  PTR_FAST_INLINE FeatureSums::Needs staged_needs(int part) const {
    return feature_sums_.needs(kKeysAtOnce, [&](int k) PTR_FAST_LAMBDA { return staged_features(part, k); });
  }
  const float* feature_weight(int64_t feature) const { return parameters_ + (1 + feature) * row_stride; }

  static constexpr int kValuesAtOnce = 16;

  // Points at the values of up to kValuesAtOnce kept slots, repeating the last to fill a four.
  PTR_FAST_INLINE void find_values(const float** values, int part, const Row& row, int64_t begin,
                                   int64_t count) const {
    float* staging = staged_features(part, kKeysAtOnce);
    for (int64_t i = 0; i < count; ++i)
      values[i] = values_.row(staging + i * value_width, row.key[begin + i], p.value_size);
    for (int64_t i = count; i % kKeysAtOnce; ++i) values[i] = values[count - 1];
  }

  const AttendParams& p;
  const int64_t hidden_width, value_width, feature_width;
  const int64_t row_stride;
  const int parts, most_rows;
  Buffer<Row> rows;
  int row_count = 0;
  Weights weights{};

 private:
  template <class Body>
  PTR_FAST_INLINE void in_parts(int count, const Body& body) {
    count == 1 ? body(0) : for_parts(count, schedule_.threads, body);
  }

  int converting_threads() const { return parts > 1 ? schedule_.threads : 1; }

  void open_group(const RowCursor& cursor) {
    keys_.open(cursor.offset(p.key)), values_.open(cursor.offset(p.value));
    const bool reads_all = schedule_.reuses_keys || !p.candidates.data;
    if (reads_all && keys_.is_transposed() && !p.key_exp.data) keys_.convert(converting_threads());
    if (schedule_.reuses_keys || (reads_all && values_.is_transposed()))
      values_.convert(converting_threads());
    const bool new_head =
        cursor.offset(p.v) != v_offset_ || cursor.offset(p.feature_weight) != feature_weight_offset_;
    if (const int64_t offset = cursor.offset(p.v); offset != v_offset_) {
      read_row(parameters_, p.v, v_offset_ = offset, p.v.unit_stride, p.hidden);
      weights = weights_of(parameters_, p.hidden);
    }
    if (const int64_t offset = cursor.offset(p.feature_weight); offset != feature_weight_offset_) {
      feature_weight_offset_ = offset;
      for (int64_t f = 0; f < p.feature_count; ++f) {
        read_row(parameters_ + (1 + f) * row_stride, p.feature_weight,
                 offset + f * p.feature_weight.slot_stride, p.feature_weight.unit_stride, p.hidden);
      }
    }
    if (new_head) feature_sums_.open(parameters_, feature_weight(0), row_stride, p.feature_count, p.hidden);
    if (!schedule_.factored) return;
    if (p.key_exp.data) {
      key_exp_ = floats_at(p.key_exp, cursor.offset(p.key_exp)), key_exp_stride_ = p.key_exp.slot_stride;
      key_peak_ = floats_at(p.key_peak, cursor.offset(p.key_peak));
    } else {
      float* exps = own_factors_.reserve(p.keys * (hidden_width + 1) + 1);
      float* peaks = exps + p.keys * hidden_width;
      for (int64_t s = 0; s < p.keys; ++s)
        peaks[s] = exponentiate(exps + s * hidden_width, keys_.row(staging_, s, p.hidden), p.hidden);
      key_exp_ = exps, key_exp_stride_ = hidden_width, key_peak_ = peaks;
    }
    if (!p.candidates.data) all_keys_peak_ = peak_of(key_peak_, p.keys);
  }

  void open_row(Row& row) const {
    row.list_kept(from_saved_scores_);
    if (row.count == 0) return;
    // The padding of the scores goes through tanh and is then overwritten; this keeps it defined.
    store(row.scores + padded(row.count) - kLanes, Vec{});
    read_row(row.query, p.query, row.offset(p.query), p.query.unit_stride, p.hidden);
    row.form = p.products ? Form::kProduct : Form::kDirect;
    if (!schedule_.factored) return;
    if (schedule_.backward && cancels_first_key(row)) return;
    const bool all_keys = !p.candidates.data && row.count == p.keys;
    const float key_peak = all_keys ? all_keys_peak_ : peak_among(key_peak_, row.key, row.count);
    row.form = prepare_query(row.query, key_peak, weights);
  }

  // If a query cancels all its keys, v's gradient is a sum of tiny terms, whose leading digits only the
  // direct form keeps. A few units of one key are enough to rule that out.
  bool cancels_first_key(const Row& row) const {
    float sums[16];
    const int64_t units = smaller<int64_t>(16, p.hidden);
    const float* key = keys_.row(sums, row.key[0], units);
    for_vectors(0, units, [&](int64_t h, auto lanes) PTR_FAST_LAMBDA {
      store(sums + h, lanes.load(key + h) + load(row.query + h));
    });
    return peak_of(sums, padded(units)) < 0.03f;
  }

  // Parts are cut between slots, the same for all rows, so that no two of them add to one key's gradient.
  void cut_keys() {
    const Row* longest = rows;
    for (int r = 0; r < row_count; ++r) {
      spans_[r].begin = 0, spans_[(parts - 1) * most_rows + r].end = rows[r].count;
      if (rows[r].count > longest->count) longest = rows + r;
    }
    for (int part = 1; part < parts; ++part) {
      const int64_t position = share_of(longest->count, part, parts).begin;
      const int64_t slot = position < longest->count ? longest->slot[position] : p.slots;
      for (int r = 0; r < row_count; ++r) {
        spans_[(part - 1) * most_rows + r].end = spans_[part * most_rows + r].begin =
            rows[r].position_of(slot);
      }
    }
  }

  float* staged_key(int part, int k) const { return staging_ + part * staging_size_ + k * hidden_width; }

  __attribute__((noinline)) void stage_keys(int part, const Row& row, int64_t begin, int64_t count) const {
    float* staged[kKeysAtOnce];
    FourRows keys;
    const int64_t features_offset = row.offset(p.features);
    for (int k = 0; k < kKeysAtOnce; ++k) {
      const int64_t i = begin + smaller<int64_t>(k, count - 1);
      staged[k] = staged_key(part, k);
      keys[k] = keys_.row(staged[k], row.key[i], p.hidden);
      if (!p.features.data) continue;
      read_row(staged_features(part, k), p.features, features_offset + row.slot[i] * p.features.slot_stride,
               p.features.unit_stride, p.feature_count);
    }
    if (!p.features.data) return;
    const float *features = staged_features(part, 0), *weight = feature_weight(0);
    if (staged_needs(part).float64) {
      for (int k = 0; k < kKeysAtOnce; ++k)
        feature_sums_.sum_in_float64(staged[k], row.query, keys[k], features + k * feature_width);
      return;
    }
    // The next four keys usually follow these, and can arrive while these are worked on.
    const bool follow = keys_.floats && !p.candidates.data &&
                        row.key[begin + smaller<int64_t>(kKeysAtOnce, count) - 1] + kKeysAtOnce < p.keys;
    const int64_t ahead = follow ? kKeysAtOnce * keys_.stride : 0;
    add_products(
        staged, p.hidden, p.feature_count,
        [&keys, query = row.query, ahead](int k, int64_t h, auto lanes) PTR_FAST_LAMBDA {
          __builtin_prefetch(keys[k] + ahead + h);
          return load(query + h) + lanes.load(keys[k] + h);
        },
        [features, width = feature_width](int k, int64_t f)
            PTR_FAST_LAMBDA { return features[k * width + f]; },
        [weight, stride = row_stride](int64_t f) PTR_FAST_LAMBDA { return weight + f * stride; });
  }

  const Schedule& schedule_;
  const bool from_saved_scores_;
  const int64_t staging_size_;
  Buffer<float> staging_, parameters_, row_memory_, own_factors_, zeros_;
  FeatureSums feature_sums_;
  Buffer<Range> spans_;  // [part, row]: positions among the kept slots
  Buffer<int32_t> lists_;
  GroupTable keys_, values_;
  int64_t v_offset_ = -1, feature_weight_offset_ = -1, key_exp_stride_ = 0;
  const float *key_exp_ = nullptr, *key_peak_ = nullptr;
  float all_keys_peak_ = 0;
};

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
