// A tournament. Each block keeps the best `width` of a segment, in order, and the winners meet again until
// one list is left. Lists too long to shrink that way are merged two at a time.
#include "cuda/access.cuh"

namespace ptr_fast::cuda {
namespace {

constexpr int kThreads = 256, kHeld = 8, kSegment = kThreads * kHeld;

// An integer that orders as (score, -position) does. NaN is best, and 0 stands for nothing.
using Entry = unsigned long long;

PTR_FAST_DEVICE Entry entry_of(float score, uint32_t position) {
  const uint32_t bits = score == score ? __float_as_uint(__fadd_rn(score, 0.0f)) : 0x7fc00000;
  return score == -kInf ? 0 : Entry{bits >> 31 ? ~bits : bits | 0x80000000} << 32 | ~position;
}

// [rows, count, length], each list best first. Without entries, it stands for the op's inputs or outputs.
struct Lists {
  Entry* entries;
  int64_t count, length;
};

PTR_FAST_DEVICE void put(const BeamStepParams& p, const Lists& to, int64_t list, int64_t rank, Entry entry) {
  const int64_t at = list * to.length + rank;
  if (to.entries) return void(to.entries[at] = entry);
  const uint32_t ordered = entry >> 32;
  uint32_t beam = ~static_cast<uint32_t>(entry);
  const uint32_t token = entry ? Place::take(beam, p.tokens) : 0;
  store_one(p.new_scores, at,
            entry ? __uint_as_float(ordered >> 31 ? ordered & 0x7fffffff : ~ordered) : -kInf);
  data_of<int64_t>(p.parent)[at] = entry ? int64_t{beam} : -1;
  data_of<int64_t>(p.token)[at] = entry ? int64_t{token} : -1;
}

PTR_FAST_DEVICE void read_sums(Entry (&held)[kHeld], const BeamStepParams& p, int64_t row, uint32_t first) {
  const Place place(p.grid, row);
  const int64_t scores_at = place.in(p.scores), log_probs_at = place.in(p.log_probs);
  const uint32_t tokens = larger<uint32_t>(p.tokens, 1), count = p.beams * p.tokens;
  uint32_t beams_on = kThreads, beam[kHeld] = {first}, token[kHeld] = {Place::take(beam[0], tokens)};
  const uint32_t tokens_on = Place::take(beams_on, tokens);
#pragma unroll
  for (int i = 1; i < kHeld; ++i) {
    const bool wraps = token[i - 1] + tokens_on >= tokens;
    beam[i] = beam[i - 1] + beams_on + wraps, token[i] = token[i - 1] + tokens_on - (wraps ? tokens : 0);
  }
  float scores[kHeld], log_probs[kHeld];
  load_each(log_probs, p.log_probs, scattered([&](int i) {
              return Spot{
                  log_probs_at + beam[i] * p.log_probs.slot_stride + token[i] * p.log_probs.unit_stride,
                  first + i * kThreads < count};
            }));
  load_each(scores, p.scores, scattered([&](int i) {
              return Spot{scores_at + beam[i] * p.scores.slot_stride, first + i * kThreads < count};
            }));
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const bool possible = first + i * kThreads < count && scores[i] != -kInf && log_probs[i] != -kInf;
    held[i] = possible ? entry_of(scores[i] + log_probs[i], first + i * kThreads) : 0;
  }
}

// A bar that at least `width` of the block's entries reach, and usually few more: the width-th best among the
// winners of a few buckets.
PTR_FAST_DEVICE Entry find_bar(const Entry (&held)[kHeld], int64_t width) {
  PTR_FAST_IN_BLOCK(winners, Entry[kThreads]);
  PTR_FAST_IN_BLOCK(bar, Entry);
  const int me = threadIdx.x, buckets = power_of_two(2 * width, kWarp, kThreads);
  Entry best = 0;
#pragma unroll
  for (int i = 0; i < kHeld; ++i) best = larger(best, held[i]);
  winners[me] = best;
  if (me == 0) bar = 1;
  __syncthreads();
  if (me < buckets) {
    for (int other = me + buckets; other < kThreads; other += buckets) best = larger(best, winners[other]);
    winners[me] = best;
  }
  __syncthreads();  // without it, only the bar would be lower
  if (me < buckets && best) {
    int better = 0;
    for (int other = 0; other < buckets; ++other) better += winners[other] > best;
    if (better == width - 1) bar = best;
  }
  __syncthreads();  // without it, only the bar would be lower
  return bar;
}

// Bitonic, largest first. `count` is a power of two.
PTR_FAST_DEVICE void sort_entries(Entry* entries, int count) {
  for (int run = 2; run <= count; run *= 2) {
    for (int distance = run / 2; distance > 0; distance /= 2) {
      for (int pair = threadIdx.x; pair < count / 2; pair += kThreads) {
        const int low = 2 * pair - (pair & (distance - 1));
        const Entry a = entries[low], b = entries[low + distance];
        if ((a < b) == ((low & run) == 0)) entries[low] = b, entries[low + distance] = a;
      }
      __syncthreads();
    }
  }
}

__global__ void __launch_bounds__(kThreads)
    keep_best(const __grid_constant__ BeamStepParams p, const Lists from, const Lists to) {
  PTR_FAST_IN_BLOCK(survivors, Entry[kSegment]);
  PTR_FAST_IN_BLOCK(survivor_count, int);
  uint32_t row = blockIdx.x;
  const uint32_t first = Place::take(row, to.count) * kSegment + threadIdx.x;
  Entry held[kHeld];
  if (from.entries) {
    const int64_t count = from.count * from.length;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      held[i] = first + i * kThreads < count ? from.entries[row * count + first + i * kThreads] : 0;
    }
  } else {
    read_sums(held, p, row, first);
  }

  if (threadIdx.x == 0) survivor_count = 0;
  const Entry bar = find_bar(held, p.width);
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (held[i] >= bar) survivors[atomicAdd(&survivor_count, 1)] = held[i];
  }
  __syncthreads();
  const int count = survivor_count, padded = power_of_two(count, 1, kSegment);
  for (int i = count + threadIdx.x; i < padded; i += kThreads) survivors[i] = 0;
  __syncthreads();
  sort_entries(survivors, padded);
  for (int64_t rank = threadIdx.x; rank < to.length; rank += kThreads) {
    put(p, to, blockIdx.x, rank, rank < count ? survivors[rank] : 0);
  }
}

// Each thread finds one entry of a merged list, by bisecting for how many before it come from the first of
// the two.
__global__ void __launch_bounds__(kThreads)
    merge_lists(const __grid_constant__ BeamStepParams p, const Lists from, const Lists to) {
  int64_t list = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t rank = Place::take(list, to.length), row = list / to.count, first = 2 * (list % to.count);
  if (row >= p.grid.rows) return;
  const auto entry = [&](int64_t which, int64_t i) -> Entry {
    return which < from.count && i < from.length ? from.entries[(row * from.count + which) * from.length + i]
                                                 : 0;
  };
  int64_t low = 0, high = rank;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    entry(first, middle) > entry(first + 1, rank - 1 - middle) ? low = middle + 1 : high = middle;
  }
  put(p, to, list, rank, larger(entry(first, low), entry(first + 1, rank - low)));
}

void play_round(const BeamStepParams& p, const Stream& stream, const Lists& from) {
  const bool merging = from.entries && p.width > kSegment / 4;
  Lists to = {nullptr, divide_up(from.count * from.length, kSegment), smaller<int64_t>(p.width, kSegment)};
  if (merging) to = {nullptr, divide_up(from.count, 2), smaller(p.width, 2 * from.length)};
  if (to.count <= 1) to = {nullptr, 1, p.width};
  const int64_t lists = p.grid.rows * to.count;
  const Workspace<Entry> entries(stream, to.count > 1 ? lists * to.length : 0);
  to.entries = entries.data();
  launch(stream, merging ? merge_lists : keep_best, merging ? divide_up(lists * to.length, kThreads) : lists,
         kThreads, p, from, to);
  if (to.entries) play_round(p, stream, to);
}

}  // namespace

void beam_step(const BeamStepParams& p, const Stream& stream) {
  check_row_count(p.grid);
  play_round(p, stream, {nullptr, p.beams, p.tokens});
}

}  // namespace ptr_fast::cuda
