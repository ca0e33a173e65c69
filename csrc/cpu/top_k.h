// The best `width` sums of a beam's score and one of its tokens' log-probabilities.
#pragma once

#include "cpu/rows.h"
#include "cpu/threads.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

// Two passes. The first keeps only the lane-wise maxima of each stretch of a row; the width-th largest of a
// few of those is a threshold that little more than `width` sums reach. The second visits the stretches that
// reach it. Short rows have too few maxima for that, and are laid end to end instead.
// NaN counts as best, -inf is never chosen, and ties go to the lower position.
class TopK {
 public:
  TopK(int64_t width, int64_t most_beams, int64_t most_tokens)
      : width_(larger<int64_t>(1, smaller(width, most_beams * most_tokens))),
        bucket_vectors_(divide_up(2 * width_, kLanes)),
        capacity_(larger<int64_t>(4 * width_, 256)),
        peaks_(most_beams * divide_up(most_tokens, kStretch) * kLanes),
        buckets_(bucket_vectors_ * kLanes),
        entries_(capacity_ + kLanes) {}

  // log_probs(beam, begin, count) gives a stretch of a beam's row. Returns how many were found.
  template <class LogProbs>
  int64_t select(const float* scores, int64_t beams, int64_t tokens, LogProbs log_probs) {
    found_ = 0;
    tokens <= kShortRow ? collect_short_rows(scores, beams, tokens, log_probs)
                        : collect_long_rows(scores, beams, tokens, log_probs);
    sort_entries(found_);
    return smaller(found_, width_);
  }

  float score_at(int64_t rank) const {
    const auto ordered = static_cast<uint32_t>(entries_[rank] >> 32);
    return bit_cast<float>(ordered >> 31 ? ordered & 0x7fffffff : ~ordered);
  }
  // beam · tokens + token
  uint32_t position_at(int64_t rank) const { return ~static_cast<uint32_t>(entries_[rank]); }

  static constexpr int64_t kStretch = 32 * kLanes;

 private:
  template <class LogProbs>
  PTR_FAST_INLINE void collect_long_rows(const float* scores, int64_t beams, int64_t tokens,
                                         LogProbs log_probs) {
    const auto for_stretches = [&](auto body) PTR_FAST_LAMBDA {
      float* peak = peaks_;
      for (int64_t beam = 0; beam < beams; ++beam) {
        if (scores[beam] == -kInf) continue;
        for (int64_t begin = 0; begin < tokens; begin += kStretch, peak += kLanes) {
          body(beam, begin, smaller(kStretch, tokens - begin), peak);
        }
      }
    };

    fill(buckets_, bucket_vectors_ * kLanes, -kInf);
    int64_t bucket = 0;
    for_stretches([&](int64_t beam, int64_t begin, int64_t count, float* peak) PTR_FAST_LAMBDA {
      const Vec best = stretch_peak(scores[beam], log_probs(beam, begin, count), count);
      store(peak, best);
      store(buckets_ + bucket * kLanes, raise_to(load(buckets_ + bucket * kLanes), best));
      if (++bucket == bucket_vectors_) bucket = 0;
    });
    threshold_ = threshold_among(buckets_, bucket_vectors_ * kLanes);
    for_stretches([&](int64_t beam, int64_t begin, int64_t count, float* peak) PTR_FAST_LAMBDA {
      if (lanes_where(~(load(peak) < threshold_)))
        collect(scores[beam], log_probs(beam, begin, count), count, beam * tokens + begin);
    });
  }

  template <class LogProbs>
  void collect_short_rows(const float* scores, int64_t beams, int64_t tokens, LogProbs log_probs) {
    const int64_t total = beams * tokens;
    float* sums = sums_.reserve(total + 2 * kLanes);
    for (int64_t beam = 0; beam < beams; ++beam) {
      const float *row = log_probs(beam, 0, tokens), score = scores[beam];
      for_vectors(0, tokens, [&](int64_t i, auto lanes) PTR_FAST_LAMBDA {
        const Vec x = lanes.load(row + i);
        store(sums + beam * tokens + i, ((x == -kInf) | (splat(score) == -kInf)) ? splat(-kInf) : score + x);
      });
    }
    store(sums + total, splat(-kInf));
    threshold_ = threshold_among(sums, padded(total));
    collect(0, sums, total, 0);
  }

  // Enters the sums of a stretch that reach the threshold.
  PTR_FAST_INLINE void collect(float score, const float* row, int64_t count, int64_t first_position) {
    int64_t found = found_;
    for (int64_t group = 0; group < count; group += 64) {
      uint64_t hits = 0;
      for_vectors(group, smaller(count, group + 64), [&](int64_t i, auto lanes) PTR_FAST_LAMBDA {
        const Vec sums = lanes.only(score + lanes.load(row + i), -kInf);
        hits |= uint64_t{lanes_where(~(sums < threshold_))} << (i - group);
      });
      for (; hits; hits &= hits - 1) {
        const int64_t i = group + __builtin_ctzll(hits);
        entries_[found] = entry(score + row[i], first_position + i);
        if ((found += row[i] != -kInf) == capacity_) {
          sort_largest(entries_, found, width_);
          found = width_;
          // Later positions lose ties, so only a larger sum still matters.
          threshold_ = next_above(smaller(__FLT_MAX__, score_at(width_ - 1)));
        }
      }
    }
    found_ = found;
  }

  // An integer that orders as (score, -position) does.
  static uint64_t entry(float score, int64_t position) {
    const uint32_t bits = score == score ? bit_cast<uint32_t>(score + 0.0f) : 0x7fc00000;
    return uint64_t{bits >> 31 ? ~bits : bits | 0x80000000} << 32 | ~static_cast<uint32_t>(position);
  }

  static float next_above(float x) {
    if (x == 0) return __FLT_MIN__;
    return bit_cast<float>(bit_cast<int32_t>(x) + (x > 0 ? 1 : -1));
  }

  // Each lane's largest sum, and NaN in a lane that may hold a NaN.
  static PTR_FAST_INLINE Vec stretch_peak(float score, const float* row, int64_t count) {
    // A sum is NaN if a term is. It also is for inf and -inf together, which only costs a needless visit.
    Vec best = splat(-kInf), other = best, total{};
    int64_t i = 0;
    for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
      const Vec x = load(row + i), y = load(row + i + kLanes);
      best = raise_to(best, x), other = raise_to(other, y);
      total += x + y;
    }
    for_vectors(i, count, [&](int64_t i, auto lanes) PTR_FAST_LAMBDA {
      const Vec x = lanes.only(lanes.load(row + i), -kInf);
      best = raise_to(best, x);
      total += x;
    });
    return total == total ? score + raise_to(best, other) : splat(__builtin_nanf(""));
  }

  // A number that `width_` of these values reach, and not many more; the lowest if too few are finite.
  float threshold_among(const float* values, int64_t count) const {
    const auto reaching = [&](Vec bound, auto value, int64_t step) PTR_FAST_LAMBDA {
      Ints reached{};
      for (int64_t j = 0; j < count; j += step) reached -= value(j) >= bound;
      return reached;
    };
    Vec low = splat(-__FLT_MAX__), high = low;
    if (count <= 6 * kLanes) {
      for (int64_t i = 0; i < count; i += kLanes) {
        const Vec x = load(values + i);
        const Ints reached = reaching(x, [&](int64_t j) PTR_FAST_LAMBDA { return splat(values[j]); }, 1);
        high = raise_to(high, reached >= static_cast<int32_t>(width_) ? x : low);
      }
      return max_of(high);
    }
    for (int64_t i = 0; i < count; i += kLanes) {
      const Vec x = load(values + i), finite = magnitude(x) < kInf ? x : splat(__builtin_nanf(""));
      low = raise_to(low, -finite), high = raise_to(high, finite);
    }
    // Bisection. What it leaves undone, among ties or far outliers, only makes more to sort.
    float reached_by_enough = -__FLT_MAX__, below = -max_of(low), above = max_of(high);
    for (int round = 0; round < 24 && below < above; ++round) {
      const float middle = below / 2 + above / 2;
      const Ints lanes =
          reaching(splat(middle), [&](int64_t j) PTR_FAST_LAMBDA { return load(values + j); }, kLanes);
      int64_t reached = 0;
      for (int lane = 0; lane < kLanes; ++lane) reached += lanes[lane];
      if (reached >= width_ && reached <= width_ + width_ / 16 + 1) return middle;
      reached >= width_ ? reached_by_enough = below = middle : above = middle;
    }
    return reached_by_enough;
  }

  // A few entries are ranked by counting, which has no branches to mispredict.
  void sort_entries(int64_t count) {
    if (count > kFew) return sort_largest(entries_, count, width_);
    uint64_t unsorted[kFew];
    int32_t scores[kFew];
    for (int64_t i = 0; i < padded(count); ++i) {
      unsorted[i] = i < count ? entries_[i] : 0;
      scores[i] = bit_cast<int32_t>(static_cast<uint32_t>(unsorted[i] >> 32) ^ 0x80000000);
    }
    // Equal scores already stand in the order of their positions, so earlier ones count as larger.
    for (int32_t i = 0; i < count; i += kLanes) {
      const Ints x = load_as<Ints>(scores + i), place = lane_numbers() + i;
      const int32_t end = static_cast<int32_t>(smaller<int64_t>(i + kLanes, count));
      Ints rank = Ints{} + i;
#pragma GCC unroll 4
      for (int32_t j = 0; j < i; ++j) rank += x > scores[j];
      for (int32_t j = i; j < end; ++j) rank -= (scores[j] > x) | ((scores[j] == x) & (j < place));
#pragma GCC unroll 4
      for (int32_t j = end; j < count; ++j) rank -= scores[j] > x;
      for (int32_t lane = 0; lane < end - i; ++lane) entries_[rank[lane]] = unsorted[i + lane];
    }
  }

  static constexpr int64_t kFew = 64 * kLanes, kShortRow = 3 * kLanes;
  int64_t width_, bucket_vectors_, capacity_, found_ = 0;
  float threshold_ = 0;
  Buffer<float> peaks_, buckets_, sums_;
  Buffer<uint64_t> entries_;
};

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
