// A block scores 64 queries against 64 keys, 32 units at a time through shared memory. A warp has 16 queries
// and 32 keys, and each of its threads 4 by 4. In the paired form, two units cost six multiply-adds and one
// reciprocal.
#include "cuda/pairs.cuh"

namespace ptr_fast::cuda {
namespace {

constexpr int kThreads = 256, kTile = 64, kDepth = 32;
constexpr float kLargestV = 1e8f;  // v · D must not overflow

// An odd number of quads to a row puts eight neighbouring rows in different banks.
using Stage = Quad[kTile][kDepth / 4 + 1];

enum class Form { kProduct, kPaired, kDirect };

// The thread's queries lie 4 rows apart from `queries` on, and its keys 8 apart.
template <Form kForm, class Row>
PTR_FAST_DEVICE void add_units(float (&scores)[4][4], const Row* queries, const Row* keys, const Quad* v,
                               int quads, float start) {
  float sums[4][4];
  for_elements<4>([&](int i, int j) { sums[i][j] = start; });
#pragma unroll 1
  for (int quad = 0; quad < quads; ++quad) {
    const Quad weight = kForm == Form::kProduct ? Quad{} : v[quad];
    const Quad q[4] = {queries[0][quad], queries[4][quad], queries[8][quad], queries[12][quad]};
    const Quad k[4] = {keys[0][quad], keys[8][quad], keys[16][quad], keys[24][quad]};
    for_elements<4>([&](int j, int i) {
      float& sum = sums[i][j];
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        if (kForm == Form::kProduct) sum = fmaf(q[i][e], k[j][e], sum);
        if (kForm == Form::kDirect) sum = fmaf(weight[e], tanh_of(q[i][e] + k[j][e]), sum);
        if (kForm == Form::kPaired && e % 2) {
          const float d0 = fmaf(q[i][e - 1], k[j][e - 1], -0.5f), d1 = fmaf(q[i][e], k[j][e], -0.5f);
          sum = fmaf(fmaf(weight[e - 1], d1, weight[e] * d0), rough_inverse(d0 * d1), sum);
        }
      }
    });
  }
  for_elements<4>([&](int i, int j) { scores[i][j] += sums[i][j]; });
}

template <bool kTanh>
__global__ void __launch_bounds__(kThreads, 2)
    score_tiles(const __grid_constant__ Pairs p, const __grid_constant__ Operand out) {
  PTR_FAST_IN_BLOCK(queries, Stage);
  PTR_FAST_IN_BLOCK(keys, Stage);
  PTR_FAST_IN_BLOCK(v, Quad[kDepth / 4]);
  PTR_FAST_IN_BLOCK(v_sum, float);
  PTR_FAST_IN_BLOCK(keepers, Keeper[kTile]);
  PTR_FAST_IN_BLOCK(query_at, int64_t[kTile]);
  PTR_FAST_IN_BLOCK(out_at, int64_t[kTile]);
  PTR_FAST_IN_BLOCK(key_and_v_at, int64_t[2]);
  PTR_FAST_IN_BLOCK(keys_in_use, uint32_t[2][4]);

  const int me = threadIdx.x, lane = me % kWarp, warp = me / kWarp;
  uint32_t group = blockIdx.x;
  const int first_key = Place::take(group, divide_up(p.slots, kTile)) * kTile;
  const int64_t first_row = int64_t{Place::take(group, divide_up(p.chunk.rows, kTile))} * kTile;
  const int row_count = smaller<int64_t>(kTile, p.chunk.rows - first_row);
  const int key_count = smaller(kTile, p.slots - first_key);
  if (me < row_count) {
    const int64_t row = p.chunk.row(group, first_row + me);
    const Place place(p.grid, row);
    keepers[me] = Keeper::of(p, place, row);
    query_at[me] = place.in(p.query), out_at[me] = place.in(out);
    if (me == 0)
      key_and_v_at[0] = place.in(p.key) + first_key * p.key.slot_stride, key_and_v_at[1] = place.in(p.v);
  }
  __syncthreads();

  // Whichever edge of the tile is empty, the warps that are left lie on different schedulers.
  const int quarter = warp / 2, half = (warp ^ warp / 4) % 2;
  const int my_row = 16 * quarter + lane / 8, my_key = 32 * half + lane % 8;
  uint32_t kept = 0, in_use = 0;
#pragma unroll 1
  for (int i = 0; i < 4 && my_row + 4 * i < row_count; ++i) {
    const Keeper keeper = keepers[my_row + 4 * i];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int slot = first_key + smaller(my_key + 8 * j, key_count - 1);
      const uint32_t keeps = keeper.keeps(p, slot, slot) && my_key + 8 * j < key_count;
      kept |= keeps << (4 * i + j), in_use |= keeps << (lane % 8 + 8 * j);
    }
  }
  in_use = over_lanes(in_use, Either{});
  if (lane == 0) keys_in_use[half][quarter] = in_use;
  const int units = __syncthreads_or(in_use != 0) ? p.units : 0;

  // Each thread stages a quad of two queries and two keys. A key that no row keeps is not read, and so cannot
  // affect the choice of form.
  const int staged = me / 8, quad = me % 8;
  const auto staged_query = [&](int i) {
    const int row = staged + 32 * i;
    return Spot{query_at[smaller(row, row_count - 1)], row < row_count};
  };
  const auto staged_key = [&](int i) {
    const uint32_t* used = keys_in_use[i];
    return Spot{key_and_v_at[0] + (staged + 32 * i) * p.key.slot_stride,
                ((used[0] | used[1] | used[2] | used[3]) >> staged & 1) != 0};
  };

  float scores[4][4] = {};
  for (int first = 0; first < units; first += kDepth) {
    Quad q[2], k[2];
    p.query.load(q, first + 4 * quad, units, staged_query);
    p.key.load(k, first + 4 * quad, units, staged_key);
    bool paired = false;
    if constexpr (kTanh) {
      const float weight = load_one(p.v, key_and_v_at[1] + (first + lane) * p.v.unit_stride,
                                    warp == 0 && first + lane < units);
      uint32_t peak = 0;
      for_elements<2>(
          [&](int i, int e) { peak = larger(peak, larger(magnitude_of(q[i][e]), magnitude_of(k[i][e]))); });
      const bool wild = __syncthreads_or(peak > magnitude_of(kWildAbove) || !(fabsf(weight) <= kLargestV));
      paired = !wild && __syncthreads_or(peak > magnitude_of(kLivelyAbove));
      if (paired) {
        for_elements<2>(
            [&](int i, int e) { q[i][e] = -0.5f * factor_of(q[i][e]), k[i][e] = factor_of(k[i][e]); });
      }
      if (warp == 0) {
        v[lane / 4][lane % 4] = weight;
        const float sum = over_lanes(weight, Sum{});
        if (lane == 0) v_sum = sum;
      }
    } else {
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) queries[staged + 32 * i][quad] = q[i], keys[staged + 32 * i][quad] = k[i];
    __syncthreads();  // the tile is staged

    if (!in_use) continue;
    const int quads = (smaller(kDepth, units - first) + 3) / 4;
    if constexpr (!kTanh) {
      add_units<Form::kProduct>(scores, queries + my_row, keys + my_key, v, quads, 0);
    } else if (paired) {
      add_units<Form::kPaired>(scores, queries + my_row, keys + my_key, v, quads, v_sum);
    } else {
      add_units<Form::kDirect>(scores, queries + my_row, keys + my_key, v, quads, 0);
    }
  }

#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (my_row + 4 * i >= row_count) break;
    const int64_t at = out_at[my_row + 4 * i] + first_key + my_key;
    for_elements<1>([&](int, int j) { scores[i][j] = kept >> (4 * i + j) & 1 ? scores[i][j] : -kInf; });
    store_each(out, scores[i], Run{at, 8, (key_count - my_key + 7) / 8});
  }
}

}  // namespace

void score_tiled(const Stream& stream, const Pairs& p, const Operand& out) {
  const int64_t tiles = p.chunk.groups * divide_up(p.chunk.rows, kTile) * divide_up(p.slots, kTile);
  launch(stream, p.v.data ? score_tiles<true> : score_tiles<false>, tiles, kThreads, p, out);
}

}  // namespace ptr_fast::cuda
