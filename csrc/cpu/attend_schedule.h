// How an attend call is cut among threads. The cut depends on shapes and the thread count alone.
#pragma once

#include "cpu/entry_points.h"
#include "cpu/rows.h"
#include "cpu/threads.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

inline bool has_reused_keys(const AttendParams& p) { return p.group_rows * p.slots >= 2 * p.keys; }
inline bool can_factor(const AttendParams& p) {
  return !p.features.data && !p.products && (p.key_exp.data || has_reused_keys(p));
}

// Either each of `row_parts` threads takes a run of rows, or all rows are taken in turn with the keys of each
// cut into `key_parts`. One of the two numbers is 1.
class Schedule {
 public:
  struct Bundle {
    int64_t count;
  };

  Schedule(const AttendParams& given, int threads, bool backward)
      : params(given), threads(threads), backward(backward) {
    const AttendParams& p = params;
    const int64_t rows = p.grid.rows, groups = rows / p.group_rows;
    reuses_keys = has_reused_keys(p), factored = can_factor(p);

    const int64_t per_vector = ((factored || p.products ? 2 : 8) + p.feature_count) * (backward ? 2 : 1);
    const int64_t per_slot = (padded(p.hidden) * per_vector + padded(p.value_size)) / kLanes + 4;
    row_parts = parts_for(rows, p.slots * per_slot + 200, threads);
    // Threads that share a group each sum their own key gradient, which is too much memory for long keys.
    const bool long_keys = p.slots * p.hidden >= smaller<int64_t>(threads, 8) << 17;
    const bool keys_collide = backward && p.candidates.data;
    if (!keys_collide && (rows < threads || (groups < threads && long_keys))) {
      // Each part fetches all of feature_weight and sums its own gradient of it, which few keys do not repay.
      const int64_t most = p.features.data ? larger<int64_t>(p.slots * p.group_rows / 64, 1) : threads;
      const int by_keys = parts_for(p.slots, per_slot * smaller<int64_t>(p.group_rows, kBlockRows) / 2,
                                    static_cast<int>(smaller<int64_t>(most, threads)));
      if (by_keys >= row_parts) key_parts = by_keys, row_parts = 1;
    }
    if (factored && !p.key_exp.data && groups < parts()) prepare_keys_for_all();
  }

  // By rows alone, with the direct form: for the narrow path.
  Schedule(const AttendParams& given, int threads, Bundle groups)
      : params(given),
        threads(threads),
        row_parts(
            parts_for(given.grid.rows, 16 * given.slots * divide_up(given.hidden, kLanes) + 30, threads)),
        bundle(groups.count) {}

  int parts() const { return row_parts * key_parts; }

  // Rows are worked on in blocks, so that a tile of keys serves many rows while it is in the first-level
  // cache.
  int block_rows() const {
    const int64_t affordable =
        larger<int64_t>((1 << 18) / larger<int64_t>(params.slots, 1), params.hidden / 16);
    const int64_t wanted = larger<int64_t>(smaller<int64_t>(kBlockRows, affordable), key_parts);
    return static_cast<int>(smaller(wanted, params.group_rows));
  }

  // Calls body(rows) for each stretch of a part's rows that lies in one bundle.
  template <class Body>
  void for_groups(int row_part, Body body) const {
    const Range mine = share_of(params.grid.rows, row_part, row_parts);
    for (int64_t begin = mine.begin; begin < mine.end;) {
      const int64_t end = smaller(mine.end, round_up(begin + 1, bundle * params.group_rows));
      body(Range{begin, end});
      begin = end;
    }
  }

  // The groups of the bundle that holds a row.
  Range groups_around(int64_t row) const {
    const int64_t first = row / (bundle * params.group_rows) * bundle;
    return {first, bundle == 1 ? first + 1 : smaller(first + bundle, params.grid.rows / params.group_rows)};
  }

  AttendParams params;
  int threads, row_parts = 1, key_parts = 1;
  int64_t bundle = 1;  // this many groups are worked on as one, with their keys laid end to end
  bool backward = false, reuses_keys = false, factored = false;

 private:
  static constexpr int kBlockRows = 16;

  void prepare_keys_for_all() {
    AttendParams& p = params;
    Grid groups = p.grid;
    while (groups.rows > p.grid.rows / p.group_rows) groups.rows /= groups.size[--groups.rank];
    const auto contiguous = [&](Buffer<float>& memory, int64_t units) {
      Operand operand{memory.reserve(groups.rows * p.keys * units + 1), DType::kFloat32, {}, units, 1};
      int64_t stride = p.keys * units;
      for (int d = groups.rank - 1; d >= 0; stride *= groups.size[d--]) operand.grid_stride[d] = stride;
      return operand;
    };
    p.key_exp = contiguous(key_exp_, padded(p.hidden));
    p.key_peak = contiguous(key_peak_, 1);
    prepare_keys({groups, p.keys, p.hidden, p.key, p.key_exp, p.key_peak}, threads);
  }

  Buffer<float> key_exp_, key_peak_;
};

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
