// The frame of every softmax-like kernel: a team of threads reads a row into registers, sums it up, and
// writes results. A team is part of a warp or a whole block. A row too wide for one is cut into segments,
// whose summaries are merged as in online softmax, and is then read a second time.
#pragma once

#include "cuda/access.cuh"

namespace ptr_fast::cuda {

struct alignas(16) Summary {
  float peak;      // the largest logit
  float sum;       // Σ e^{logit - shift}: 0 for a fully masked row, NaN if a logit is NaN or +inf
  float weighted;  // any other sum with those exponentials as weights
  float plain;     // any sum without them

  PTR_FAST_DEVICE float shift() const { return peak == -kInf ? 0.0f : peak; }
};

struct RowPlan {
  int64_t first_row, rows, slots;
  bool packed;  // every operand is
  int team = 0, segments = 1;
  Summary* of_segments = nullptr;    // [rows, segments], to be written in place of any result
  const Summary* of_rows = nullptr;  // [rows], already known
};

// Over a team of `size` threads. The whole block must call it.
template <class Combine>
PTR_FAST_DEVICE float over_team(float x, Combine combine, float neutral, int size) {
  x = over_lanes(x, combine, size);
  if (size <= kWarp) return x;
  PTR_FAST_IN_BLOCK(of_warps, float[kWarp]);
  const int lane = threadIdx.x % kWarp;
  __syncthreads();
  if (lane == 0) of_warps[threadIdx.x / kWarp] = x;
  __syncthreads();
  return over_lanes(lane < size / kWarp ? of_warps[lane] : neutral, combine);
}

// The kQuads · 4 slots of a row that one thread holds. Neighbouring threads hold neighbouring quads if the
// operands are packed, and else neighbouring slots.
template <int kQuads>
class Holding {
 public:
  using Values = Quad[kQuads];

  PTR_FAST_DEVICE explicit Holding(const RowPlan& plan) : team_(plan.team), packed_(plan.packed) {
    // The second reading starts at the end, which the first has left in the cache.
    uint32_t block = plan.of_rows ? gridDim.x - 1 - blockIdx.x : blockIdx.x, member = threadIdx.x;
    if (team_ <= kWarp) {
      const int bits = __ffs(team_) - 1;
      number = block * (blockDim.x >> bits) + (member >> bits), member &= team_ - 1;
    } else {
      segment = Place::take(block, plan.segments), number = block;
    }
    const bool real = number < plan.rows;
    number = real ? number : 0, leads = real && member == 0;
    first_ = segment * (4 * kQuads * team_) + (packed_ ? 4 * member : member);
    const int left = real ? plan.slots - first_ : 0, jump = packed_ ? 4 * team_ : team_;
    accesses_ = left > 0 ? static_cast<uint32_t>(left - 1) / jump + 1 : 0;
  }

  PTR_FAST_DEVICE bool has(int i, int e) const { return (packed_ ? i : 4 * i + e) < accesses_; }
  PTR_FAST_DEVICE uint32_t slot(int i, int e) const {
    return first_ + 4 * i * team_ + (packed_ ? e : e * team_);
  }

  PTR_FAST_DEVICE void load(Values& to, const Operand& from, const Place& place) const {
    const Run run = run_in(from, place);
    load_quads(to, from, packed_, run, run);
  }
  PTR_FAST_DEVICE void store(const Operand& to, const Place& place, const Values& from) const {
    const Run run = run_in(to, place);
    store_quads(to, from, packed_, run, run);
  }

  // Reads logits, with -inf where the mask drops them and past the row's end.
  PTR_FAST_DEVICE void load_masked(Values& to, const Operand& from, const Operand& mask,
                                   const Place& place) const {
    uint32_t flags[kQuads] = {};  // a byte for each slot
    if (!mask.data) {
      const int count = packed_ ? 4 * accesses_ : accesses_;
#pragma unroll
      for (int i = 0; i < kQuads; ++i) flags[i] = count > 4 * i ? ~0u >> 8 * larger(4 * i + 4 - count, 0) : 0;
    } else if (packed_) {
      read<uint8_t>(flags, mask, run_in(mask, place));
    } else {
      uint8_t bytes[4 * kQuads];
      read<uint8_t>(bytes, mask, run_in(mask, place));
      for_elements<kQuads>([&](int i, int e) { flags[i] |= uint32_t{bytes[4 * i + e]} << 8 * e; });
    }
    load(to, from, place);
    for_elements<kQuads>([&](int i, int e) { to[i][e] = flags[i] & 0xffu << 8 * e ? to[i][e] : -kInf; });
  }

  // Σ term(i, e) over the team.
  template <class Term>
  PTR_FAST_DEVICE float sum(Term term) const {
    Quad sums = {};
    for_elements<kQuads>([&](int i, int e) { sums[e] += term(i, e); });
    return over_team((sums[0] + sums[1]) + (sums[2] + sums[3]), Sum{}, 0, team_);
  }

  PTR_FAST_DEVICE Summary summarize(const Values& logits) const {
    float peak = -kInf;
    for_elements<kQuads>([&](int i, int e) { peak = fmaxf(peak, logits[i][e]); });
    Summary summary = {over_team(peak, Max{}, -kInf, team_), 0, 0, 0};
    summary.sum = sum([&](int i, int e) { return exp_below_zero(logits[i][e] - summary.shift()); });
    return summary;
  }

  uint32_t number, segment = 0;  // the row, among the plan's, and its segment
  bool leads;

 private:
  PTR_FAST_DEVICE Run run_in(const Operand& operand, const Place& place) const {
    const int64_t stride = operand.slot_stride;
    return {place.in(operand) + first_ * stride, (packed_ ? 4 * team_ : team_) * stride, accesses_};
  }

  const int team_;
  const bool packed_;
  uint32_t first_;
  int accesses_;
};

// Masked positions stay exact even in a row that is otherwise NaN.
class Distribution {
 public:
  PTR_FAST_DEVICE explicit Distribution(const Summary& summary)
      : shift_(summary.shift()), inverse_(1 / summary.sum), log_sum_(logf(summary.sum)) {}
  PTR_FAST_DEVICE float probability(float logit) const {
    return logit == -kInf ? 0.0f : exp_below_zero(logit - shift_) * inverse_;
  }
  PTR_FAST_DEVICE float log_probability(float logit) const {
    return logit == -kInf ? logit : (logit - shift_) - log_sum_;
  }

 private:
  float shift_, inverse_, log_sum_;
};

// By a whole warp.
PTR_FAST_DEVICE Summary merged(const Summary* parts, int count) {
  const int lane = threadIdx.x % kWarp;
  Summary all = {-kInf, 0, 0, 0};
  for (int i = lane; i < count; i += kWarp) all.peak = fmaxf(all.peak, parts[i].peak);
  all.peak = over_lanes(all.peak, Max{});
  double sum = 0, weighted = 0, plain = 0;
  for (int i = lane; i < count; i += kWarp) {
    const Summary part = parts[i];
    const float scale = exp_below_zero(part.peak - all.shift());
    sum += part.sum * scale, weighted += part.weighted * scale, plain += part.plain;
  }
  all.sum = over_lanes(sum, Sum{}), all.weighted = over_lanes(weighted, Sum{});
  all.plain = over_lanes(plain, Sum{});
  return all;
}

void merge_segments(const Stream& stream, const RowPlan& plan, Summary* of_rows);

// A Row reads its slots when it is made, and has summarize() and finish(summary).
template <class Row>
__global__ void __launch_bounds__(Row::kMostThreads, 1)
    over_rows(const __grid_constant__ typename Row::Params p, const __grid_constant__ RowPlan plan) {
  const Holding<Row::kQuads> holding(plan);
  Row row(p, holding, plan.first_row + holding.number);
  const Summary summary = plan.of_rows ? plan.of_rows[holding.number] : row.summarize();
  if (!plan.of_segments) return row.finish(summary);
  if (holding.leads) plan.of_segments[holding.number * plan.segments + holding.segment] = summary;
}

template <class Row>
void launch_rows(const Stream& stream, const typename Row::Params& p, RowPlan plan) {
  constexpr int kSmallBlock = 128, kSegmentTeam = 256;
  const int64_t wanted = divide_up(plan.slots, 4 * Row::kQuads);
  if (wanted <= kWarp) {
    plan.team = power_of_two(wanted, 1, kWarp);
    return launch(stream, over_rows<Row>, divide_up(plan.rows * plan.team, kSmallBlock), kSmallBlock, p,
                  plan);
  }
  if (wanted <= Row::kMostThreads) {
    plan.team = divide_up(wanted, kWarp) * kWarp;
    return launch(stream, over_rows<Row>, plan.rows, plan.team, p, plan);
  }
  plan.team = kSegmentTeam, plan.segments = divide_up(wanted, kSegmentTeam);
  const int64_t blocks = plan.rows * plan.segments;
  const Workspace<Summary> summaries(stream, blocks + plan.rows);
  plan.of_segments = summaries.data();
  launch(stream, over_rows<Row>, blocks, plan.team, p, plan);
  merge_segments(stream, plan, summaries.data() + blocks);
  plan.of_segments = nullptr, plan.of_rows = summaries.data() + blocks;
  launch(stream, over_rows<Row>, blocks, plan.team, p, plan);
}

template <class... Operands>
bool rows_are_packed(int64_t slots, const Operands&... operands) {
  return (is_packed(operands, slots, operands.slot_stride) && ...);
}

}  // namespace ptr_fast::cuda
