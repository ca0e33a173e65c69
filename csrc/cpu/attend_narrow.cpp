#include "cpu/attend_narrow.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {
namespace {

void average_values(const NarrowTile& tile) {
  constexpr int kAtOnce = 4;
  const AttendParams& p = tile.p;
  const float* values = tile.first_row(p.value);
  float* contexts = tile.first_row(p.out);
  const int64_t stride = p.value.slot_stride, down = tile.row_stride(p.out);
  for_vectors(0, p.value_size, [&](int64_t d, auto lanes) PTR_FAST_LAMBDA {
    for (int r = 0; r < tile.rows; r += kAtOnce) {
      Vec sums[kAtOnce] = {};
      for (int i = r; i < tile.items; i += NarrowTile::kRows) {
        for (int k = 0; k < kAtOnce; ++k) {
          const int32_t key = tile.key[i + k];
          if (key >= 0) sums[k] += tile.weights[i + k] * lanes.load(values + key * stride + d);
        }
      }
      for (int k = 0; k < kAtOnce; ++k) {
        if (r + k < tile.rows) lanes.store(contexts + (r + k) * down + d, sums[k]);
      }
    }
  });
}

}  // namespace

bool is_narrow(const AttendParams& p) {
  const auto is_float = [](const Operand& x) { return !x.data || x.dtype == DType::kFloat32; };
  const auto is_dense = [&](const Operand& x, int64_t stride) { return !x.data || is_plain(x, stride); };
  const auto within = [](int64_t size, int64_t most) { return 0 < size && size <= most; };
  const bool attends = p.mode == AttendMode::kAttention;
  const bool options = (attends || p.mode == AttendMode::kScores) && p.candidates.data && !p.bias.data &&
                       !p.seed.data && !p.grad_features.data;
  const bool sizes = p.group_rows >= NarrowTile::kRows / 2 && p.keys > 0 &&
                     within(p.slots, NarrowTile::kMostSlots) && within(p.hidden, NarrowTile::kMostUnits) &&
                     p.feature_count <= NarrowTile::kMostUnits &&
                     (!attends || within(p.value_size, NarrowTile::kMostUnits));
  return options && sizes && p.grid.size[p.grid.rank - 1] >= NarrowTile::kRows / 2 &&
         is_dense(p.query, p.query.slot_stride) && is_dense(p.v, p.v.slot_stride) &&
         is_dense(p.key, p.key.unit_stride) && is_dense(p.value, p.value.unit_stride) &&
         is_dense(p.features, p.features.unit_stride) &&
         is_dense(p.feature_weight, p.feature_weight.unit_stride) && is_dense(p.out, p.out.slot_stride) &&
         is_float(p.weights) && is_float(p.grad_out) && is_float(p.grad_weights);
}

void attend_narrow(const AttendParams& p, int threads) {
  const Schedule schedule(p, threads);
  for_parts(schedule.row_parts, threads, [&](int part) {
    NarrowTile tile(p, false);
    schedule.for_groups(part, [&](Range stretch) {
      tile.for_tiles(stretch, [&] {
        tile.activate();
        tile.score();
        if (p.mode == AttendMode::kScores) return tile.scatter(p.out, tile.scores);
        if (p.scores.data) tile.scatter(p.scores, tile.scores);
        tile.softmax();
        if (p.weights.data) tile.scatter(p.weights, tile.weights);
        average_values(tile);
      });
    });
  });
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
