// The two passes over pairs of a query and a key from which the additive ops are made:
//   score   sums over the units:         v · tanh(q + k), or q · k
//   spread  sums over slots and rows:    the gradients of Σ weight · score
// With values as the keys and no v, the same passes average the values and differentiate that average.
// Each has a tiled kernel, for many queries on the same keys, and a direct one for all other calls.
#pragma once

#include "core/rounding.h"
#include "cuda/access.cuh"

namespace ptr_fast::cuda {

// Consecutive rows: several whole groups, or a part of one.
struct Chunk {
  int64_t first_row, groups, rows;  // rows of each group

  PTR_FAST_ANYWHERE int64_t row(int64_t group, int64_t within) const {
    return first_row + group * rows + within;
  }
  PTR_FAST_ANYWHERE int64_t size() const { return groups * rows; }
};

// An operand that is read along its units.
struct Table : Operand {
  Table() = default;
  Table(const Operand& operand, int64_t units, bool has_slots)
      : Operand(operand), packed(is_packed(operand, units, unit_stride, has_slots ? slot_stride : 0)) {}

  // Quad i is `units` from `first` on, of the vector at vector(i).
  template <int kCount, class Vectors>
  PTR_FAST_DEVICE void load(Quad (&to)[kCount], int first, int units, Vectors vector) const {
    const int64_t along = first * unit_stride;
    load_neighbours(to, *this, packed, unit_stride, [&](int i) {
      const Spot at = vector(i);
      return Start{at.offset + along, at.present ? units - first : 0};
    });
  }

  bool packed;
};

struct Pairs {
  Grid grid;
  Chunk chunk;
  int steps, keys, slots, units, feature_count;
  float feature_limit, root_of_units;
  Table query, key, v, features, feature_weight;
  Operand candidates, mask, target, taken_at;

  bool suits_tiles() const { return !candidates.data && !features.data && chunk.rows >= 8 && slots >= 8; }

  // The key in a slot, or -1 if there is none. `candidates_at` is the row's offset.
  PTR_FAST_DEVICE int key_in(int64_t candidates_at, int slot) const {
    if (!candidates.data) return slot;
    const int64_t candidate = index_at(candidates, candidates_at + slot * candidates.slot_stride);
    return candidate >= 0 && candidate < keys ? candidate : -1;
  }
};

// In float32, query + key + features @ feature_weight is rounded at the size of its terms, whose magnitudes
// sum to at most `reach`. Where that is too much, sums that tanh may not saturate are made again in float64.
PTR_FAST_DEVICE bool may_be_unsaturated(float inside, float reach) {
  return fabsf(inside) < fmaf(reach, 1e-5f, 12.0f);
}

PTR_FAST_DEVICE float inside_in_float64(const Pairs& p, int64_t query_at, int64_t key_at, int64_t features_at,
                                        int64_t weight_at, int unit) {
  double sum = double{load_one(p.query, query_at + unit * p.query.unit_stride, true)} +
               load_one(p.key, key_at + unit * p.key.unit_stride, true);
  weight_at += unit * p.feature_weight.unit_stride;
#pragma unroll 1
  for (int f = 0; f < p.feature_count; ++f) {
    sum += double{load_one(p.features, features_at + f * p.features.unit_stride, true)} *
           load_one(p.feature_weight, weight_at + f * p.feature_weight.slot_stride, true);
  }
  return static_cast<float>(sum);
}

// Which slots a row keeps.
struct Keeper {
  int64_t mask_at, taken_at;
  uint32_t step;
  bool ignored;

  static PTR_FAST_DEVICE Keeper of(const Pairs& p, const Place& place, uint32_t row) {
    return {p.mask.data ? place.in(p.mask) : 0, p.taken_at.data ? place.in(p.taken_at) : 0,
            p.taken_at.data ? row % p.steps : 0, p.target.data && index_at(p.target, place.in(p.target)) < 0};
  }

  PTR_FAST_DEVICE bool keeps(const Pairs& p, int slot, int key) const {
    bool kept = !ignored;
    if (p.mask.data) kept &= data_of<uint8_t>(p.mask)[mask_at + slot * p.mask.slot_stride] != 0;
    if (p.taken_at.data) kept &= index_at(p.taken_at, taken_at + key * p.taken_at.slot_stride) >= step;
    return kept;
  }
};

// A workspace with `pitch` floats for each of a chunk's rows, as an operand over the whole grid.
inline Operand over_chunk(float* data, const Grid& grid, const Chunk& chunk, int64_t pitch) {
  if (!data) return {};
  const uintptr_t origin = reinterpret_cast<uintptr_t>(data) - chunk.first_row * pitch * sizeof(float);
  Operand operand = {reinterpret_cast<void*>(origin), DType::kFloat32, {}, 1, 1};
  for (int d = grid.rank - 1; d >= 0; pitch *= grid.size[d--]) operand.grid_stride[d] = pitch;
  return operand;
}

// Writes [rows, slots], with -inf where a slot is masked.
void score_tiled(const Stream& stream, const Pairs& p, const Operand& out);
void score_direct(const Stream& stream, const Pairs& p, const Operand& out);

inline void score(const Stream& stream, const Pairs& p, const Operand& out) {
  p.suits_tiles() ? score_tiled(stream, p, out) : score_direct(stream, p, out);
}

// [rows, slots]. If it is marked, kSkipped stands in its masked slots.
struct Weights : Operand {
  bool marked;
  PTR_FAST_DEVICE float meaning_of(float stored) const { return marked ? stored : not_skipped(stored); }
};

// A sum that several chunks may add to.
struct Total {
  float* data;
  bool started;
};

// Those that nobody wants are absent.
struct Gradients {
  Operand query;            // [rows, units], with contiguous units
  Total key;                // [the chunk's groups, keys, units]
  Total v, feature_weight;  // [heads, units] and [heads, features, units]
  int64_t first_group, v_heads, feature_weight_heads;
};

void spread(const Stream& stream, const Pairs& p, const Weights& weights, const Gradients& to);

// The gradient of the features is a sum over the units, and so belongs to the scoring pass.
void differentiate_features(const Stream& stream, const Pairs& p, const Weights& weights, const Operand& out);

}  // namespace ptr_fast::cuda
