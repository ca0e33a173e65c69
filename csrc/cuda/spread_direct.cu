// A worker is one warp, and goes through its rows with 16 slots at a time. Lane l looks after slot l % 16:
// its weight, its key and its features.
#include "cuda/spread.cuh"

namespace ptr_fast::cuda {
namespace {

constexpr int kFeaturesAtOnce = 8;

// Calls before(first feature) for each few features, and then use(which of them, its value in the 16 slots).
// Returns the largest magnitude that this lane has read.
template <class Before, class Use>
PTR_FAST_DEVICE float for_features(const Pairs& p, Spot my_features, Before before, Use use) {
  PTR_FAST_IN_BLOCK(staged, Quad[kFeaturesAtOnce][kKeysInLane / 4]);
  const int slot = threadIdx.x % kKeysInLane, mine = threadIdx.x / kKeysInLane * 4;
  float peak = 0;
  for (int first = 0; first < p.feature_count; first += kFeaturesAtOnce) {
    Quad features[1];
    p.features.load(features, first + mine, p.feature_count, [&](int) { return my_features; });
    before(first);
    __syncwarp();
    for_elements<1>([&](int, int e) { staged[mine + e][slot / 4][slot % 4] = features[0][e]; });
    for_elements<1>([&](int, int e) { peak = fmaxf(peak, fabsf(features[0][e])); });
    __syncwarp();
#pragma unroll
    for (int f = 0; f < kFeaturesAtOnce; ++f) {
      if (first + f >= p.feature_count) break;
      const Quad values[4] = {staged[f][0], staged[f][1], staged[f][2], staged[f][3]};
      use(f, values);
    }
  }
  return peak;
}

// For the lane's unit in the slots from `first` on whose bits in `kept` are set.
PTR_FAST_DEVICE void redo_in_float64(float (&inside)[kKeysInLane], const Pairs& p, const Worker& worker,
                                     const Place& place, uint32_t first, uint32_t kept, float reach) {
  uint32_t redo = 0;
#pragma unroll
  for (int j = 0; j < kKeysInLane; ++j) redo |= uint32_t{may_be_unsaturated(inside[j], reach)} << j;
  for (redo &= kept; redo; redo &= redo - 1) {
    const int which = __ffs(redo) - 1, slot = first + which, key = p.key_in(place.in(p.candidates), slot);
    if (key < 0) continue;
    const float sum = inside_in_float64(p, place.in(p.query), place.in(p.key) + key * p.key.slot_stride,
                                        place.in(p.features) + slot * p.features.slot_stride,
                                        place.in(p.feature_weight), worker.unit);
#pragma unroll
    for (int j = 0; j < kKeysInLane; ++j) inside[j] = j == which ? sum : inside[j];
  }
}

// With kExtras, there may be candidates and features.
template <bool kTanh, bool kExtras>
__global__ void __launch_bounds__(kWarp, kExtras ? 12 : 16) spread_slots(const __grid_constant__ Spread s) {
  const Pairs& p = s.pairs;
  const Worker worker(s);
  const bool gathers = kExtras && p.candidates.data, has_features = kTanh && kExtras && p.features.data;
  const bool scatters = gathers && s.fixed.sums && worker.has_unit;
  const double scale = scatters && !s.fixed.measuring ? s.fixed.scale() : 0;
  const int64_t my_part = worker.part(s) * p.chunk.groups + worker.group;
  double v_sum = 0;
  uint32_t peak = 0;

  // Once even without slots, so that every result is written.
  for (uint32_t first = 0; first < static_cast<uint32_t>(larger(worker.slots, 1)); first += kKeysInLane) {
    float keys[kKeysInLane], key_sums[kKeysInLane] = {};
    if (!gathers) worker.load_keys(keys, p, first);
    const bool has_slot = first + threadIdx.x % kKeysInLane < static_cast<uint32_t>(worker.slots);
    const int slot = has_slot ? worker.first_slot + first + threadIdx.x % kKeysInLane : 0;

    for (int row = 0; row < worker.rows; ++row) {
      const Place place(p.grid, worker.first_row + row);
      const bool writes_query = s.to_query.data && worker.has_unit;
      const int64_t to_query = place.in(s.to_query) + worker.slot_part * s.query_part_stride + worker.unit;
      const float query_before = writes_query && first ? data_of<float>(s.to_query)[to_query] : 0.0f;
      float my_weight = load_one(s.weights, place.in(s.weights) + slot * s.weights.slot_stride, has_slot);
      const float query = load_one(p.query, place.in(p.query) + worker.unit * p.query.unit_stride,
                                   p.query.data && worker.has_unit);
      my_weight = has_slot ? s.weights.meaning_of(my_weight) : kSkipped;
      int key_numbers[kKeysInLane];
      if (gathers) {
        const int my_key = is_skipped(my_weight) ? -1 : p.key_in(place.in(p.candidates), slot);
        // Marked weights have already skipped the empty slots, and hold NaN for candidates out of range.
        if (my_key < 0 && !s.weights.marked) my_weight = kSkipped;
#pragma unroll
        for (int j = 0; j < kKeysInLane; ++j) key_numbers[j] = __shfl_sync(kAllLanes, my_key, j);
        load_each(keys, p.key, scattered([&](int j) {
                    return Spot{worker.key_at + key_numbers[j] * p.key.slot_stride,
                                p.key.data && worker.has_unit && key_numbers[j] >= 0};
                  }));
      }

      float inside[kKeysInLane] = {}, terms[kKeysInLane] = {}, of_features[kFeaturesAtOnce];
      Spot my_features = {};
      float reach = 0;
      if (has_features) {
        my_features = {place.in(p.features) + slot * p.features.slot_stride, !is_skipped(my_weight)};
        const Table& weight = p.feature_weight;
        const int64_t at = place.in(weight) + worker.unit * weight.unit_stride;
        const float largest = for_features(
            p, my_features,
            [&](int next) {
              load_each(of_features, weight,
                        Run{at + next * weight.slot_stride, weight.slot_stride,
                            worker.has_unit ? p.feature_count - next : 0});
            },
            [&](int f, const Quad(&x)[4]) {
              for_elements<4>([&](int i, int e) {
                inside[4 * i + e] = fmaf(x[i][e], of_features[f], inside[4 * i + e]);
              });
              reach += fabsf(of_features[f]);
            });
        reach *= over_lanes(largest, Max{});
      }
      if (kTanh && kExtras)
        for_elements<4>([&](int i, int e) { inside[4 * i + e] += query + keys[4 * i + e]; });
      if (has_features) {
        const uint32_t kept = __ballot_sync(kAllLanes, !is_skipped(my_weight));
        if (reach > kGradientSlack * p.feature_limit && worker.has_unit)
          redo_in_float64(inside, p, worker, place, worker.first_slot + first, kept, reach);
      }

      QuerySums sums;
#pragma unroll
      for (int j = 0; j < kKeysInLane; ++j) {
        const float weight = __shfl_sync(kAllLanes, my_weight, j);
        kTanh&& kExtras ? sums.add_with_exact_slope(weight, inside[j], terms[j])
                        : sums.add<kTanh>(weight, query, keys[j], kExtras ? terms[j] : key_sums[j]);
        if (kExtras) key_sums[j] += terms[j];
      }
      if (writes_query) data_of<float>(s.to_query)[to_query] = fmaf(sums.query, worker.v, query_before);
      v_sum += sums.v;

      if (has_features && s.to_feature_weight) {
        const int64_t units = p.units;
        float* to = nullptr;
        for_features(
            p, my_features,
            [&](int next) {
              to = s.to_feature_weight + (my_part * p.feature_count + next) * units + worker.unit;
              const int started = worker.has_unit && (first || row) ? p.feature_count - next : 0;
              read<float>(of_features, plain(to), Run{0, units, started});
            },
            [&](int f, const Quad(&x)[4]) {
              float sum = 0;
              for_elements<4>([&](int i, int e) { sum = fmaf(x[i][e], terms[4 * i + e], sum); });
              if (worker.has_unit) to[f * units] = fmaf(sum, worker.v, of_features[f]);
            });
      }

      if (scatters)
        for_elements<4>([&](int i, int e) {
          const int j = 4 * i + e;
          const float term = terms[j] * worker.v;
          const bool finite = fabsf(term) < kInf;
          if (key_numbers[j] < 0) return;
          unsigned long long* sum =
              s.fixed.sums + (int64_t{worker.group} * p.keys + key_numbers[j]) * p.units + worker.unit;
          if (s.fixed.measuring) {
            peak = larger(peak, finite ? magnitude_of(term) : 0);
          } else {
            finite ? atomicAdd(sum, 2 * __double2ll_rn(term * scale)) : atomicOr(sum, 1);
          }
        });
    }
    if (!gathers) worker.store_key_sums(s, first, key_sums);
  }
  if (s.to_v && worker.has_unit) s.to_v[my_part * p.units + worker.unit] = v_sum;
  if (gathers && s.fixed.measuring) {
    peak = over_lanes(peak, Max{});
    if (threadIdx.x == 0) atomicMax(s.fixed.peak, peak);
  }
}

}  // namespace

void spread_direct(const Stream& stream, const Spread& s) {
  const bool extras = s.pairs.candidates.data || s.pairs.features.data;
  const auto kernel = s.pairs.v.data ? (extras ? spread_slots<true, true> : spread_slots<true, false>)
                                     : (extras ? spread_slots<false, true> : spread_slots<false, false>);
  launch(stream, kernel, s.workers(), kWarp, s);
}

}  // namespace ptr_fast::cuda
