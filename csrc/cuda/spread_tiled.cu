// Each lane keeps 16 keys and their sums in registers, while tiles of 32 queries and their
// weights pass through shared memory. In the paired form, a pair costs 6.5 multiply-adds and half a
// reciprocal.
#include "cuda/spread.cuh"

namespace ptr_fast::cuda {
namespace {

constexpr int kThreads = kTileWarps * kWarp, kUnitQuads = kWarp / 4;

// The fast loops multiply masked pairs by 0 instead of skipping them, so they see 0 in place of a wild value.
template <bool kTanh>
PTR_FAST_DEVICE bool is_wild(float x) {
  return !(fabsf(x) <= (kTanh ? kWildAbove : 3e38f));
}

template <bool kTanh>
PTR_FAST_DEVICE float tamed(float x) {
  x = is_wild<kTanh>(x) ? 0.0f : x;
  return kTanh ? factor_of(x) : x;
}

// Bit 0 if x is wild, and bit 16 if it is large enough for the fast loop.
template <bool kTanh>
PTR_FAST_DEVICE uint32_t traits_of(float x) {
  return is_wild<kTanh>(x) ? 1 : !kTanh || fabsf(x) > kLivelyAbove ? 1 << 16 : 0;
}

template <bool kTanh>
__global__ void __launch_bounds__(kThreads, 4) spread_tiles(const __grid_constant__ Spread s) {
  PTR_FAST_IN_BLOCK(weights, Quad[kTileRows][kTileKeys / 4 + 1]);
  PTR_FAST_IN_BLOCK(queries, Quad[kTileRows][kUnitQuads]);
  PTR_FAST_IN_BLOCK(tamed_queries, Quad[kTileRows][kUnitQuads]);
  PTR_FAST_IN_BLOCK(query_traits, uint32_t[kTileRows]);
  PTR_FAST_IN_BLOCK(query_sums, Quad[kTileWarps][kTileRows][kUnitQuads]);

  const Pairs& p = s.pairs;
  const Worker worker(s);
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int staged = threadIdx.x / 4, corner = threadIdx.x % 4;  // four threads move each row
  const int staged_unit = worker.first_unit + 4 * corner;
  const auto my_unit = [&](Quad* row) -> float& { return row[lane / 4][lane % 4]; };
  double v_sum = 0;

  for (uint32_t first_key = 0; first_key < static_cast<uint32_t>(worker.slots); first_key += kTileKeys) {
    const uint32_t my_first_key = first_key + warp * kKeysInLane;
    float keys[kKeysInLane], key_sums[kKeysInLane] = {};
    worker.load_keys(keys, p, my_first_key);
    uint32_t key_traits = 0;
#pragma unroll
    for (int j = 0; j < kKeysInLane; ++j)
      key_traits |= traits_of<kTanh>(keys[j]) << j, keys[j] = tamed<kTanh>(keys[j]);
    key_traits = over_lanes(key_traits, Either{});

    for (int first_row = 0; first_row < worker.rows; first_row += kTileRows) {
      const int rows = smaller(kTileRows, worker.rows - first_row);
      const bool has_row = staged < rows;
      int64_t to_query_at;
      {
        const Place place(p.grid, worker.first_row + first_row + (has_row ? staged : 0));
        const int64_t stride = s.weights.slot_stride, query_at = place.in(p.query);
        const int64_t at =
            place.in(s.weights) + (int64_t{worker.first_slot} + first_key + 4 * corner) * stride;
        const int left = has_row ? worker.slots - first_key - 4 * corner : 0;
        to_query_at = place.in(s.to_query) + worker.slot_part * s.query_part_stride;
        Quad w[4], q[2];
        load_neighbours(w, s.weights, s.weights_packed, stride,
                        [&](int i) { return Start{at + 16 * i * stride, left - 16 * i}; });
        load_neighbours(q, p.query, p.query.packed, p.query.unit_stride, [&](int i) {
          const int unit = staged_unit + 16 * i;
          return Start{query_at + unit * p.query.unit_stride, has_row && p.query.data ? p.units - unit : 0};
        });
        for_elements<4>(
            [&](int i, int e) { w[i][e] = 16 * i + e < left ? s.weights.meaning_of(w[i][e]) : kSkipped; });
#pragma unroll
        for (int i = 0; i < 4; ++i) weights[staged][4 * i + corner] = w[i];
        queries[staged][corner] = q[0], queries[staged][4 + corner] = q[1];
        uint32_t traits = 0;
        for_elements<2>([&](int i, int e) {
          traits |= traits_of<kTanh>(q[i][e]), q[i][e] = (kTanh ? -0.5f : 1.0f) * tamed<kTanh>(q[i][e]);
        });
        tamed_queries[staged][corner] = q[0], tamed_queries[staged][4 + corner] = q[1];
        traits = over_lanes(traits, Either{}, 4);
        if (corner == 0) query_traits[staged] = traits;
      }
      __syncthreads();

      // Only the rows and keys in this warp's kept pairs choose its form. Here a lane stands for a row.
      uint32_t in_use = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Quad w = weights[lane][4 * warp + i];
        for_elements<1>([&](int, int e) { in_use |= uint32_t{!is_skipped(w[e])} << (4 * i + e); });
      }
      const uint32_t traits = in_use ? query_traits[lane] | (key_traits & (in_use | in_use << 16)) : 0;
      // Queries that cancel their keys leave tiny terms too. The first pair's units are enough to rule that
      // out.
      const bool apart = !kTanh || fabsf(fmaf(my_unit(tamed_queries[0]), keys[0], 0.5f)) > 0.03f;
      const bool fast = !__ballot_sync(kAllLanes, traits & 0xffff) &&
                        __ballot_sync(kAllLanes, traits >> 16) && __ballot_sync(kAllLanes, apart);

      float tile_v_sum = 0;
      if (fast) {
#pragma unroll 1
        for (int row = 0; row < rows; row += 2) {
          const float q0 = my_unit(tamed_queries[row]), q1 = my_unit(tamed_queries[row + 1]);
          QuerySums upper, lower;
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const Quad w0 = weights[row][4 * warp + i], w1 = weights[row + 1][4 * warp + i];
            for_elements<1>([&](int, int e) {
              const float key = keys[4 * i + e];
              float& key_sum = key_sums[4 * i + e];
              if constexpr (kTanh) {
                const float d0 = fmaf(q0, key, -0.5f), d1 = fmaf(q1, key, -0.5f),
                            inverse = rough_inverse(d0 * d1);
                upper.add_tanh(w0[e], fmaf(inverse, d1, 1.0f), key_sum);
                lower.add_tanh(w1[e], fmaf(inverse, d0, 1.0f), key_sum);
              } else {
                upper.add_product(w0[e], q0, key, key_sum), lower.add_product(w1[e], q1, key, key_sum);
              }
            });
          }
          my_unit(query_sums[warp][row]) = upper.query * worker.v;
          my_unit(query_sums[warp][row + 1]) = lower.query * worker.v;
          tile_v_sum += upper.v + lower.v;
        }
      } else {
        const uint32_t rows_in_use = __ballot_sync(kAllLanes, in_use != 0);
        float plain_keys[kKeysInLane];
        if (rows_in_use) worker.load_keys(plain_keys, p, my_first_key);
#pragma unroll 1
        for (int row = 0; row < rows; ++row) {
          QuerySums sums;
          if (rows_in_use >> row & 1) {
            const float q = my_unit(queries[row]);
            for_elements<4>([&](int i, int e) {
              sums.add<kTanh>(weights[row][4 * warp + i][e], q, plain_keys[4 * i + e], key_sums[4 * i + e]);
            });
          }
          my_unit(query_sums[warp][row]) = sums.query * worker.v;
          tile_v_sum += sums.v;
        }
      }
      v_sum += tile_v_sum;
      __syncthreads();

      if (!s.to_query.data || !has_row) continue;
      const auto start = [&](int i) {
        return Start{to_query_at + staged_unit + 16 * i, p.units - staged_unit - 16 * i};
      };
      const Operand to_query = plain(s.to_query.data);
      Quad total[2] = {};
      if (first_key) load_neighbours(total, to_query, s.to_query_packed, 1, start);
#pragma unroll
      for (int other = 0; other < kTileWarps; ++other) {
        const Quad sums[2] = {query_sums[other][staged][corner], query_sums[other][staged][4 + corner]};
        for_elements<2>([&](int i, int e) { total[i][e] += sums[i][e]; });
      }
      store_quads(to_query, total, s.to_query_packed, quads_at(start), elements_at(start, 1));
    }
    worker.store_key_sums(s, my_first_key, key_sums);
  }
  if (s.to_v && worker.has_unit) {
    s.to_v[((worker.part(s) * kTileWarps + warp) * p.chunk.groups + worker.group) * p.units + worker.unit] =
        v_sum;
  }
}

}  // namespace

void spread_tiled(const Stream& stream, const Spread& s) {
  launch(stream, s.pairs.v.data ? spread_tiles<true> : spread_tiles<false>, s.workers(), kThreads, s);
}

}  // namespace ptr_fast::cuda
