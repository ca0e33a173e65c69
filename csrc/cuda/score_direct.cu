// A team of 4 to 32 lanes scores one query against four slots at a time, with a quad of units in each lane.
// Masked keys are never read. Lane l of a team looks after slot l % 4: whether it is kept, its features and
// its result.
#include "cuda/pairs.cuh"

namespace ptr_fast::cuda {
namespace {

constexpr int kThreads = 128;

enum class Job { kProduct, kTanh, kTanhWithFeatures, kFeatureGradient };

struct Teams {
  int lanes, rounds, per_row;  // a team takes `rounds` fours of slots
};

// The team's total of sums[lane % 4]. Each of the first two exchanges halves what a lane has to carry.
PTR_FAST_DEVICE float total_of_my_slot(const Quad& sums, int lanes) {
  const auto exchange = [](float even, float odd, int distance) {
    const bool upper = threadIdx.x & distance;
    return (upper ? odd : even) + __shfl_xor_sync(kAllLanes, upper ? even : odd, distance);
  };
  const float low = exchange(sums[0], sums[1], 1), high = exchange(sums[2], sums[3], 1);
  float total = exchange(low, high, 2);
#pragma unroll
  for (int distance = 4; distance < kWarp; distance *= 2) {
    if (distance < lanes) total += __shfl_xor_sync(kAllLanes, total, distance);
  }
  return total;
}

PTR_FAST_DEVICE void load_feature_weights(Quad (&to)[4], const Pairs& p, int64_t at, int first_feature,
                                          int unit) {
  p.feature_weight.load(to, unit, p.units, [&](int f) {
    return Spot{at + (first_feature + f) * p.feature_weight.slot_stride, first_feature + f < p.feature_count};
  });
}

// inside += features @ feature_weight. The team reads as many features at a time as it has lanes.
// Each slot's `reach` grows to bound the magnitudes of its terms.
PTR_FAST_DEVICE void add_features(Quad (&inside)[4], Quad& reach, const Pairs& p, Spot my_features,
                                  int64_t weight_at, int unit, int lanes) {
  PTR_FAST_IN_BLOCK(staged, Quad[kThreads]);
  const int member = threadIdx.x & (lanes - 1);
  for (int first = 0; first < p.feature_count; first += lanes) {
    Quad mine[1];
    p.features.load(mine, first + member / 4 * 4, p.feature_count, [&](int) { return my_features; });
    __syncwarp();
    staged[threadIdx.x] = mine[0];
    __syncwarp();
    for (int next = 0; next < smaller(lanes, p.feature_count - first); next += 4) {
      Quad weights[4];
      load_feature_weights(weights, p, weight_at, first + next, unit);
      Quad peaks = {};
      for_elements<4>([&](int f, int e) { peaks[f] = fmaxf(peaks[f], fabsf(weights[f][e])); });
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const Quad features = staged[threadIdx.x - member + next + j];
        for_elements<4>([&](int f, int e) { inside[j][e] = fmaf(features[f], weights[f][e], inside[j][e]); });
        for_elements<1>([&](int, int f) { reach[j] = fmaf(fabsf(features[f]), peaks[f], reach[j]); });
      }
    }
  }
}

// |v| of a unit times this is how much its rounding counts in a score, where the units' errors add in
// squares.
PTR_FAST_DEVICE float rounding_gain(const Pairs& p, int64_t v_at, int lanes) {
  float total = 0;
  for (int unit = 4 * (threadIdx.x & (lanes - 1)); unit < p.units; unit += 4 * lanes) {
    Quad v[1];
    p.v.load(v, unit, p.units, [&](int) { return Spot{v_at, true}; });
    for_elements<1>([&](int, int e) { total += fabsf(v[0][e]); });
  }
  return p.root_of_units * rough_inverse(over_lanes(total, Sum{}, lanes));
}

template <Job kJob>
__global__ void __launch_bounds__(kThreads, kJob == Job::kProduct || kJob == Job::kTanh ? 5 : 4)
    score_slots(const __grid_constant__ Pairs p, const __grid_constant__ Operand out,
                const __grid_constant__ Weights grads, const Teams teams) {
  constexpr bool kGradient = kJob == Job::kFeatureGradient;
  constexpr bool kFeatures = kGradient || kJob == Job::kTanhWithFeatures;
  const int lanes = teams.lanes, member = threadIdx.x & (lanes - 1);
  const int bits = __ffs(lanes) - 1;
  uint64_t number = uint64_t{blockIdx.x} * (kThreads >> bits) + (threadIdx.x >> bits);
  const uint32_t first_slot = Place::take(number, teams.per_row) * 4 * teams.rounds + member % 4;
  const bool real = number < static_cast<uint64_t>(p.chunk.size());
  const int64_t row = p.chunk.first_row + (real ? number : 0);
  const Place place(p.grid, row);
  const Keeper keeper = Keeper::of(p, place, row);
  const int64_t query_at = place.in(p.query), key_at = place.in(p.key), v_at = place.in(p.v);
  const int64_t out_at = place.in(out), candidates_at = p.candidates.data ? place.in(p.candidates) : 0;
  const int64_t features_at = kFeatures ? place.in(p.features) : 0,
                grads_at = kGradient ? place.in(grads) : 0;
  const int64_t weight_at = kFeatures ? place.in(p.feature_weight) : 0;
  const float gain = kJob == Job::kTanhWithFeatures ? rounding_gain(p, v_at, lanes) : 0;

  for (int round = 0; round < teams.rounds; ++round) {
    const uint32_t slot = first_slot + 4 * round;
    const bool present = real && slot < static_cast<uint32_t>(p.slots), writes = present && member < 4;
    int my_key = present ? p.key_in(candidates_at, slot) : -1;
    float grad = 0;
    if constexpr (kGradient) {
      grad = grads.meaning_of(load_one(grads, grads_at + slot * grads.slot_stride, present));
      if (is_skipped(grad)) my_key = -1;
    } else if (my_key >= 0 && !keeper.keeps(p, slot, my_key)) {
      my_key = -1;
    }
    Spot keys[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int key = __shfl_sync(kAllLanes, my_key, j, 4);
      keys[j] = {key_at + key * p.key.slot_stride, key >= 0};
    }

    Quad sums = {};
    const int units = kGradient ? larger(p.units, 1) : __ballot_sync(kAllLanes, my_key >= 0) ? p.units : 0;
    for (int first = 0; first < units; first += 4 * lanes) {
      const int unit = first + 4 * member;
      Quad inside[4], query[1], v[1], of_features[4] = {}, reach = {};
      // Summed on their own, so that each term is not rounded at the size of q + k.
      if constexpr (kFeatures) {
        add_features(of_features, reach, p, {features_at + slot * p.features.slot_stride, my_key >= 0},
                     weight_at, unit, lanes);
      }
      p.key.load(inside, unit, p.units, [&](int j) { return keys[j]; });
      p.query.load(query, unit, p.units, [&](int) { return Spot{query_at, true}; });
      if constexpr (kJob == Job::kProduct) {
        for_elements<4>([&](int j, int e) { sums[j] = fmaf(query[0][e], inside[j][e], sums[j]); });
        continue;
      }
      p.v.load(v, unit, p.units, [&](int) { return Spot{v_at, true}; });
      for_elements<4>([&](int j, int e) { inside[j][e] += query[0][e]; });
      if constexpr (kFeatures) {
        // Past the last unit, an infinite feature has met a weight of 0.
        for_elements<4>([&](int j, int e) {
          inside[j][e] = unit + e < p.units ? inside[j][e] + of_features[j][e] : 0.0f;
        });
        float share = 1 / kGradientSlack;
        for_elements<1>([&](int, int e) { share = fmaxf(share, fabsf(v[0][e]) * gain); });
        uint32_t redo = 0;
        if (fmaxf(fmaxf(reach[0], reach[1]), fmaxf(reach[2], reach[3])) * share > p.feature_limit) {
          for_elements<4>([&](int j, int e) {
            const bool large = reach[j] * share > p.feature_limit && keys[j].present && unit + e < p.units;
            redo |= uint32_t{large && may_be_unsaturated(inside[j][e], reach[j])} << (4 * j + e);
          });
        }
        for (; redo; redo &= redo - 1) {
          const int which = __ffs(redo) - 1;
          const uint32_t its_slot = slot - member % 4 + which / 4;
          const float sum =
              inside_in_float64(p, query_at, key_at + p.key_in(candidates_at, its_slot) * p.key.slot_stride,
                                features_at + its_slot * p.features.slot_stride, weight_at, unit + which % 4);
          for_elements<4>([&](int j, int e) { inside[j][e] = 4 * j + e == which ? sum : inside[j][e]; });
        }
      }
      for_elements<4>([&](int j, int e) {
        const float t = tanh_of(inside[j][e]);
        kGradient ? inside[j][e] = v[0][e] * fmaf(-t, t, 1.0f) : sums[j] = fmaf(v[0][e], t, sums[j]);
      });
      for (int next = 0; kGradient && next < p.feature_count; next += 4) {
        float* results = data_of<float>(out) + out_at + int64_t{slot} * p.feature_count + next;
        Quad weights[4], totals;
        load_feature_weights(weights, p, weight_at, next, unit);
#pragma unroll
        for (int f = 0; f < 4; ++f)
          totals[f] = writes && first && next + f < p.feature_count ? results[f] : 0.0f;
#pragma unroll
        for (int f = 0; f < 4; ++f) {
          if (next + f >= p.feature_count) break;
          Quad products = {};
          for_elements<4>(
              [&](int j, int e) { products[j] = fmaf(inside[j][e], weights[f][e], products[j]); });
          const float total = fmaf(grad, total_of_my_slot(products, lanes), totals[f]);
          if (writes) results[f] = my_key >= 0 ? total : 0.0f;
        }
      }
    }
    if constexpr (!kGradient) {
      const float total = total_of_my_slot(sums, lanes);
      if (writes) store_one(out, out_at + slot, my_key >= 0 ? total : -kInf);
    }
  }
}

// Raising an error would mean waiting for the device. A warp checks each row.
__global__ void __launch_bounds__(kThreads)
    spoil_rows_with_bad_candidates(const __grid_constant__ Pairs p, const __grid_constant__ Operand out) {
  const int64_t number = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / kWarp, lane = threadIdx.x % kWarp;
  if (number >= p.chunk.size()) return;
  const Place place(p.grid, p.chunk.first_row + number);
  const int64_t candidates_at = place.in(p.candidates), out_at = place.in(out);
  bool bad = false;
  for (int64_t slot = lane; slot < p.slots; slot += kWarp) {
    const int64_t candidate = index_at(p.candidates, candidates_at + slot * p.candidates.slot_stride);
    bad |= candidate < -1 || candidate >= p.keys;
  }
  if (!__ballot_sync(kAllLanes, bad)) return;
  for (int64_t slot = lane; slot < p.slots; slot += kWarp) store_one(out, out_at + slot, kNan);
}

template <Job kJob>
void launch_teams(const Stream& stream, const Pairs& p, const Operand& out, const Weights& grads = {}) {
  if (p.slots == 0) return;
  const int lanes = power_of_two(divide_up(p.units, 4), 4, kWarp);
  // Finding a row costs about as much as a round, so teams take several once the device is full twice over.
  const int64_t fours = divide_up(p.slots, 4), to_fill = int64_t{stream.processors} * 2048 / lanes;
  const int per_row = divide_up(fours, smaller<int64_t>(8, divide_up(p.chunk.size() * fours, to_fill)));
  launch(stream, score_slots<kJob>, divide_up(p.chunk.size() * per_row * lanes, kThreads), kThreads, p, out,
         grads, Teams{lanes, static_cast<int>(divide_up(fours, per_row)), per_row});
}

}  // namespace

void score_direct(const Stream& stream, const Pairs& p, const Operand& out) {
  if (!p.v.data) return launch_teams<Job::kProduct>(stream, p, out);
  p.features.data ? launch_teams<Job::kTanhWithFeatures>(stream, p, out)
                  : launch_teams<Job::kTanh>(stream, p, out);
  if (!p.candidates.data) return;
  launch(stream, spoil_rows_with_bad_candidates, divide_up(p.chunk.size() * kWarp, kThreads), kThreads, p,
         out);
}

void differentiate_features(const Stream& stream, const Pairs& p, const Weights& weights,
                            const Operand& out) {
  launch_teams<Job::kFeatureGradient>(stream, p, out, weights);
}

}  // namespace ptr_fast::cuda
