// In float32, query + key + features @ feature_weight is rounded at the size of its terms, which may be far
// larger than the sum that tanh sees. Features that are large enough for this to matter are summed in
// float64.
#pragma once

#include "core/rounding.h"
#include "cpu/score.h"
#include "cpu/threads.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

class FeatureSums {
 public:
  // `weight` is [count, hidden], with rows `stride` apart, and must outlive its use here.
  void open(const float* v, const float* weight, int64_t stride, int64_t count, int64_t hidden) {
    if (count == 0) return;
    weight_ = weight, stride_ = stride, count_ = count, hidden_ = hidden;
    Vec total{};
    for_vectors(0, hidden,
                [&](int64_t h, auto lanes) PTR_FAST_LAMBDA { total += magnitude(lanes.load(v + h)); });
    const float scale = 1 / larger(sum_of(total), 1e-37f), limit = feature_limit(count);
    gains_.zeroed(padded(count));
    for (int64_t f = 0; f < count; ++f, weight += stride) {
      Vec squares{}, peak{};
      for_vectors(0, hidden, [&](int64_t h, auto lanes) PTR_FAST_LAMBDA {
        const Vec w = lanes.load(weight + h), share = lanes.load(v + h) * scale * w;
        squares += share * share, peak = raise_to(peak, magnitude(w));
      });
      // In a score the units' errors average out. A gradient has each unit's own, but a wider bound.
      gains_[f] = larger(__builtin_sqrtf(sum_of(squares)), max_of(peak) / kGradientSlack) / limit;
    }
  }

  struct Needs {
    bool float64, exact_slope;
  };

  // What any of these slots may need. Their number is 1 or a multiple of 4, and the answer is exact for one.
  template <class Features>
  PTR_FAST_INLINE Needs needs(int slots, Features features_of) const {
    Vec reach{}, largest{};
    for_vectors(0, count_, [&](int64_t f, auto lanes) PTR_FAST_LAMBDA {
      const auto size = [&](int i) PTR_FAST_LAMBDA { return magnitude(lanes.load(features_of(i) + f)); };
      Vec peaks[4] = {slots == 1 ? size(0) : Vec{}};
      for (int i = 0; i + 4 <= slots; i += 4) {
        for (int k = 0; k < 4; ++k) peaks[k] = raise_to(peaks[k], size(i + k));
      }
      const Vec peak = raise_to(raise_to(peaks[0], peaks[1]), raise_to(peaks[2], peaks[3]));
      reach += peak * load(gains_ + f), largest = raise_to(largest, peak);
    });
    // feature_weight's gradient multiplies tanh's slope, and so its rounding, by the features.
    return {sum_of(reach) > 1, lanes_where(largest > kGradientSlack / 2) != 0};
  }

  // `to` is padded, and may be the key. The compiler vectorises these loops better than it splits wide
  // vectors.
  __attribute__((noinline)) void sum_in_float64(float* to, const float* query, const float* key,
                                                const float* features) const {
    const auto sum_units = [&](auto& sums, int64_t first) PTR_FAST_LAMBDA {
      constexpr int kUnits = sizeof sums / sizeof(double);
      for (int h = 0; h < kUnits; ++h) sums[h] = double{query[first + h]} + key[first + h];
      for (int64_t f = 0; f < count_; ++f) {
        const float* weight = weight_ + f * stride_ + first;
        for (int h = 0; h < kUnits; ++h) sums[h] += double{features[f]} * weight[h];
      }
      for (int h = 0; h < kUnits; ++h) to[first + h] = static_cast<float>(sums[h]);
    };
    int64_t h = 0;
    for (double sums[32]; h + 32 <= hidden_; h += 32) sum_units(sums, h);
    for (double sums[8]; h + 8 <= hidden_; h += 8) sum_units(sums, h);
    for (double sums[1]; h < hidden_; ++h) sum_units(sums, h);
    for (; h < padded(hidden_); ++h) to[h] = 0;
  }

 private:
  const float* weight_ = nullptr;
  int64_t stride_ = 0, count_ = 0, hidden_ = 0;
  Buffer<float> gains_;  // each feature's share of the limit, per unit of its size
};

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
