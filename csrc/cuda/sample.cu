// A warp inverts each row's distribution function. In a wide row it first finds the segment, then the slot.
#include "cuda/rows.cuh"

namespace ptr_fast::cuda {
namespace {

constexpr int kThreads = 128, kQuads = 2, kSegment = 4 * kQuads * kThreads;

__global__ void __launch_bounds__(kThreads)
    summarize_segments(const __grid_constant__ SampleParams p, const __grid_constant__ RowPlan plan) {
  const Holding<kQuads> holding(plan);
  Quad logits[kQuads];
  holding.load_masked(logits, p.logits, p.mask, Place(p.grid, holding.number));
  const Summary summary = holding.summarize(logits);
  if (holding.leads) plan.of_segments[holding.number * plan.segments + holding.segment] = summary;
}

// The first of `count` masses at which their running sum passes `point`, which is left relative to its start.
// Only a positive mass is chosen; what rounding leaves over at the end goes to the last one.
template <class Mass>
PTR_FAST_DEVICE int find_share(int count, double& point, Mass mass_of) {
  const int lane = threadIdx.x % kWarp;
  int found = 0;
  double ahead = point;
  for (int first = 0; first < count; first += kWarp) {
    const double mass = first + lane < count ? mass_of(first + lane) : 0.0f;
    double reached = mass;
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const double before = __shfl_up_sync(kAllLanes, reached, distance);
      if (lane >= distance) reached += before;
    }
    const uint32_t possible = __ballot_sync(kAllLanes, mass > 0);
    const uint32_t passing = __ballot_sync(kAllLanes, mass > 0 && reached > ahead);
    if (possible) {
      const int chosen = passing ? __ffs(passing) - 1 : kWarp - 1 - __clz(possible);
      found = first + chosen, point = ahead - __shfl_sync(kAllLanes, reached - mass, chosen);
    }
    if (passing) break;
    ahead -= __shfl_sync(kAllLanes, reached, kWarp - 1);
  }
  return found;
}

__global__ void __launch_bounds__(kThreads)
    draw(const __grid_constant__ SampleParams p, const Summary* of_segments, int segments) {
  const int64_t row = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / kWarp;
  if (row >= p.grid.rows) return;
  const int lane = threadIdx.x % kWarp;
  const Place place(p.grid, row);
  const int64_t logits = place.in(p.logits), mask = place.in(p.mask);
  const auto logit_at = [&](int64_t slot) {
    const float logit = load_one(p.logits, logits + slot * p.logits.slot_stride);
    return !p.mask.data || data_of<uint8_t>(p.mask)[mask + slot * p.mask.slot_stride] ? logit : -kInf;
  };

  Summary all = {-kInf, 0, 0, 0};
  if (of_segments) {
    of_segments += row * segments;
    all = merged(of_segments, segments);
  } else {
    for (int slot = lane; slot < p.slots; slot += kWarp) all.peak = fmaxf(all.peak, logit_at(slot));
    all.peak = over_lanes(all.peak, Max{});
    for (int slot = lane; slot < p.slots; slot += kWarp)
      all.sum += exp_below_zero(logit_at(slot) - all.shift());
    all.sum = over_lanes(all.sum, Sum{});
  }

  // A row with NaN gives its first kept position.
  const bool broken = all.sum != all.sum;
  double point = broken ? 0 : data_of<double>(p.uniform)[place.in(p.uniform)] * all.sum;
  int64_t index = 0;
  if (of_segments) {
    index = kSegment * int64_t{find_share(segments, point, [&](int i) {
              const Summary part = of_segments[i];
              return broken ? float(part.sum != 0) : part.sum * exp_below_zero(part.peak - all.shift());
            })};
  }
  index += find_share(smaller<int64_t>(kSegment, p.slots - index), point, [&](int i) {
    const float logit = logit_at(index + i);
    return broken ? float(logit != -kInf) : exp_below_zero(logit - all.shift());
  });
  if (lane != 0) return;
  data_of<int64_t>(p.index)[place.in(p.index)] = all.sum == 0 ? -1 : index;
  store_one(p.log_prob, place.in(p.log_prob),
            all.sum == 0 ? -kInf : Distribution(all).log_probability(logit_at(index)));
}

}  // namespace

void sample(const SampleParams& p, const Stream& stream) {
  check_row_count(p.grid);
  const int segments = p.slots > kSegment ? divide_up(p.slots, kSegment) : 0;
  const Workspace<Summary> summaries(stream, p.grid.rows * segments);
  const bool packed = rows_are_packed(p.slots, p.logits, p.mask);
  launch(stream, summarize_segments, p.grid.rows * segments, kThreads, p,
         RowPlan{0, p.grid.rows, p.slots, packed, kThreads, segments, summaries.data()});
  launch(stream, draw, divide_up(p.grid.rows * kWarp, kThreads), kThreads, p, summaries.data(), segments);
}

}  // namespace ptr_fast::cuda
