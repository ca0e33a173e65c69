#include "cpu/attend_narrow.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {
namespace {

constexpr int kRows = NarrowTile::kRows;

// `spare` is [kRows, padded(value_size)].
void average_values(const NarrowTile& tile, float* spare) {
  constexpr int kAtOnce = 4;
  const AttendParams& p = tile.p;
  const float* values = tile.values.floats;
  const int64_t stride = tile.values.stride, width = padded(p.value_size);
  const NarrowTile::Offsets at = tile.offsets(p.out);
  const bool plain = is_plain(p.out, p.out.slot_stride);
  float* contexts = floats_at(p.out, 0);
  for (int r = 0; r < tile.rows; r += kAtOnce) {
    for_vectors(0, p.value_size, [&](int64_t d, auto lanes) PTR_FAST_LAMBDA {
      Vec sums[kAtOnce] = {};
      for (int i = r; i < tile.items; i += kRows) {
        for (int k = 0; k < kAtOnce; ++k) {
          const int32_t key = tile.key[i + k];
          if (key >= 0) sums[k] += tile.weights[i + k] * lanes.load(values + key * stride + d);
        }
      }
      for (int k = 0; k < kAtOnce && r + k < tile.rows; ++k)
        plain ? lanes.store(contexts + at.of[r + k] + d, sums[k])
              : store(spare + (r + k) * width + d, sums[k]);
    });
  }
  for (int r = 0; !plain && r < tile.rows; ++r)
    write_row(p.out, at.of[r], p.out.slot_stride, spare + r * width, p.value_size);
}

void finish_tile(NarrowTile& tile, float* spare) {
  const AttendParams& p = tile.p;
  if (p.mode == AttendMode::kScores) return tile.scatter(p.out, tile.scores, p.slots);
  if (p.scores.data) tile.scatter(p.scores, tile.scores, p.slots);
  if (p.mode == AttendMode::kAttention) {
    tile.softmax();
    if (p.weights.data) tile.scatter(p.weights, tile.weights, p.slots);
    return average_values(tile, spare);
  }
  tile.softmax<true>();
  if (p.mode == AttendMode::kLogProbs) return tile.scatter(p.out, tile.weights, p.slots);
  float losses[kRows] = {};
  for (int r = 0; r < tile.rows; ++r) {
    if (tile.target[r] >= 0) losses[r] = 0.0f - tile.weights[tile.target[r] * kRows + r];
  }
  tile.scatter(p.out, losses, 1);
}

// Compares estimates of a row's cycles on the two paths. The other one has a fixed cost for each row and
// takes keys in fours, but can reuse their exponentials.
bool beats_blocks(const AttendParams& p, bool backward) {
  const int64_t vectors = divide_up(p.hidden, kLanes), fours = round_up(p.slots, 4);
  const bool factored = can_factor(p);
  const int64_t ending = p.mode == AttendMode::kScores ? 0 : p.mode == AttendMode::kAttention ? 160 : 80;
  const int64_t exponentials = factored && !p.key_exp.data ? p.slots * (8 * vectors + 15) / p.group_rows : 0;
  const int64_t blocks = backward ? 150 + 2 * ending + vectors * (25 + fours * (factored ? 7 : 15))
                                  : 100 + ending + vectors * (factored ? 10 + 3 * fours : 11 * fours);
  // Wider tiles outgrow the first-level cache.
  const int64_t per_vector = (backward ? 20 : 12) * (vectors > 4 ? 3 : 2) / 2;
  return p.slots * vectors * per_vector < blocks + exponentials;
}

}  // namespace

Schedule::Bundle narrow_bundle(const AttendParams& p) {
  // As many groups as a tile has rows make whole tiles.
  const bool alike = !p.candidates.data && p.v_count == 1 && p.feature_weight_count <= 1;
  return {alike && p.group_rows < 4 * kRows ? kRows : 1};
}

bool is_narrow(const AttendParams& p, bool backward) {
  const auto is_dense = [](const Operand& x) { return !x.data || is_plain(x, x.unit_stride); };
  const auto within = [](int64_t size, int64_t most) { return 0 < size && size <= most; };
  // With candidates, a copy of all keys could outgrow the work.
  const bool wide_allowed = !p.candidates.data && !p.features.data;
  const int64_t most_units = wide_allowed ? 4096 : NarrowTile::kMostUnits;
  const bool options =
      !p.products && !p.bias.data && !p.seed.data && !p.taken_at.data && !p.grad_features.data;
  const bool sizes = smaller(p.grid.rows, narrow_bundle(p).count * p.group_rows) >= kRows / 2 && p.keys > 0 &&
                     within(p.slots, NarrowTile::kMostSlots) && within(p.hidden, most_units) &&
                     p.feature_count <= NarrowTile::kMostUnits &&
                     (!p.value.data || within(p.value_size, most_units));
  const bool layouts = is_dense(p.features) && is_dense(p.feature_weight) &&
                       (!p.candidates.data || (is_dense(p.key) && is_dense(p.value)));
  return options && sizes && layouts && (!wide_allowed || beats_blocks(p, backward));
}

void attend_narrow(const AttendParams& p, int threads) {
  const Schedule schedule(p, threads, narrow_bundle(p));
  for_parts(schedule.row_parts, threads, [&](int part) {
    NarrowTile tile(schedule, false);
    Buffer<float> spare(kRows * padded(p.value_size));
    schedule.for_groups(part, [&](Range stretch) {
      tile.for_tiles(stretch, [&] {
        tile.activate();
        tile.score();
        finish_tile(tile, spare);
      });
    });
  });
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
