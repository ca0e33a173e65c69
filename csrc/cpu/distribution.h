// Softmax over one row of logits. A row here is padded with -inf to whole vectors, and -inf means masked.
#pragma once

#include "cpu/rows.h"
#include "cpu/simd/math.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

inline void pad_logits(float* logits, int64_t count) {
  if (const int used = count % kLanes) {
    float* last = logits + count - used;
    store(last, PartialVector{used}.only(load(last), -kInf));
  }
}

// Reads a row of logits into `to`, with -inf where the mask drops them. Returns the lanes' maxima.
PTR_FAST_INLINE Vec read_masked(float* to, const Operand& x, int64_t x_offset, const Operand& mask,
                                int64_t mask_offset, int64_t count) {
  const float* from = view_row(to, x, x_offset, x.slot_stride, count);
  const uint8_t* keep = mask.data ? static_cast<const uint8_t*>(mask.data) + mask_offset : nullptr;
  Vec peak = splat(-kInf);
  const auto put = [&](int64_t i, Vec logits) PTR_FAST_LAMBDA {
    store(to + i, logits);
    peak = raise_to(peak, logits);
  };
  if (!keep) {
    for_vectors(0, count, [&](int64_t i, auto lanes) PTR_FAST_LAMBDA {
      put(i, lanes.only(lanes.load(from + i), -kInf));
    });
    return peak;
  }
  int64_t i = 0;
  if (mask.slot_stride == 1) {
    for (; i + kLanes <= count; i += kLanes) put(i, load_flags(keep + i) ? load(from + i) : splat(-kInf));
  }
  for_vectors(i, count, [&](int64_t i, auto lanes) PTR_FAST_LAMBDA {
    int32_t bits = 0;
    for (int lane = 0; lane < smaller<int64_t>(kLanes, count - i); ++lane) {
      bits |= (keep[(i + lane) * mask.slot_stride] != 0) << lane;
    }
    put(i, (bits & ((Ints{} + 1) << lane_numbers())) != 0 ? lanes.load(from + i) : splat(-kInf));
  });
  return peak;
}

// What to subtract before exponentiating, given the lanes' maxima.
PTR_FAST_INLINE float shift_for(Vec peak) {
  const float largest = max_of(peak);
  return largest == -kInf ? 0.0f : largest;
}

inline float shift_of(const float* logits, int64_t count) {
  Vec peak = splat(-kInf);
  for (int64_t i = 0; i < count; i += kLanes) peak = raise_to(peak, load(logits + i));
  return shift_for(peak);
}

// The sum of term(i, lanes) over a row, in stretches so that rounding does not grow with its length.
template <class Term>
PTR_FAST_INLINE float sum_over(int64_t count, Term term) {
  constexpr int64_t kStretch = 64 * kLanes;
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += kStretch) {
    Vec sum{};
    for_vectors(begin, smaller(count, begin + kStretch),
                [&](int64_t i, auto lanes) PTR_FAST_LAMBDA { sum += term(i, lanes); });
    total += sum_of(sum);
  }
  return static_cast<float>(total);
}

// Σ e^{logit - shift}: 0 for a fully masked row, NaN if a logit is NaN or +inf, else at least 1.
PTR_FAST_INLINE float exp_sum(const float* logits, int64_t count, float shift) {
  return sum_over(padded(count),
                  [&](int64_t i, auto) PTR_FAST_LAMBDA { return exp(load(logits + i) - shift); });
}

// The same, keeping the terms.
PTR_FAST_INLINE float exp_sum(const float* logits, int64_t count, float shift, float* terms) {
  return sum_over(padded(count), [&](int64_t i, auto) PTR_FAST_LAMBDA {
    const Vec term = exp(load(logits + i) - shift);
    store(terms + i, term);
    return term;
  });
}

// Masked positions stay exact even in a row that is otherwise NaN.
template <class FloatOrVec>
PTR_FAST_INLINE Vec probability(Vec logits, Vec terms, FloatOrVec inverse_sum) {
  return logits == -kInf ? Vec{} : terms * inverse_sum;
}

template <class FloatOrVec>
PTR_FAST_INLINE Vec log_probability(Vec logits, FloatOrVec shift, FloatOrVec log_sum) {
  return logits == -kInf ? logits : (logits - shift) - log_sum;
}

// Backward, from an output y and its gradient g; `total` is the row's sum of terms. The output shows what was
// masked, so the mask is not needed. A gradient there may be NaN, and is dropped.
template <bool kLog>
PTR_FAST_INLINE Vec gradient_term(Vec y, Vec g) {
  return y == (kLog ? -kInf : 0.0f) ? Vec{} : (kLog ? g : g * y);
}

template <bool kLog, class FloatOrVec>
PTR_FAST_INLINE Vec logit_gradient(Vec y, Vec g, FloatOrVec total) {
  return y == (kLog ? -kInf : 0.0f) ? Vec{} : (kLog ? g - exp(y) * total : y * (g - total));
}

inline float log_of(float sum) { return log(splat(sum))[0]; }

inline void softmax_row(float* probabilities, const float* logits, int64_t count) {
  const float inverse = 1 / exp_sum(logits, count, shift_of(logits, count), probabilities);
  for (int64_t i = 0; i < count; i += kLanes) {
    store(probabilities + i, probability(load(logits + i), load(probabilities + i), inverse));
  }
}

inline void log_softmax_in_place(float* logits, int64_t count) {
  const float shift = shift_of(logits, count), log_sum = log_of(exp_sum(logits, count, shift));
  for (int64_t i = 0; i < count; i += kLanes)
    store(logits + i, log_probability(load(logits + i), shift, log_sum));
}

// (clip · tanh(scores) if clip else scores) / temperature
PTR_FAST_INLINE Vec logits_of(Vec scores, float clip, float temperature) {
  return (clip != 0 ? clip * tanh(scores) : scores) / temperature;
}

struct Draw {
  int64_t index;
  float log_prob;
};

// Inverts the distribution function at `uniform`. Only a position with a positive term can be drawn.
inline Draw draw(const float* logits, int64_t count, float shift, double uniform, float* terms) {
  const float sum = exp_sum(logits, count, shift, terms);
  if (sum == 0) return {-1, -kInf};
  if (sum != sum) {
    int64_t first_kept = 0;
    while (logits[first_kept] == -kInf) ++first_kept;
    return {first_kept, sum};
  }
  // What rounding leaves over at the end goes to the last position that can be drawn.
  double ahead = uniform * sum, left = 0;
  int64_t vector = 0;
  for (int64_t i = 0; i < count && ahead >= 0; i += kLanes) {
    const float mass = sum_of(load(terms + i));
    if (mass > 0) vector = i, left = ahead;
    ahead -= mass;
  }
  int64_t index = vector;
  for (int64_t i = vector; i < vector + kLanes && left >= 0; ++i) {
    if (terms[i] > 0) index = i;
    left -= terms[i];
  }
  return {index, (logits[index] - shift) - log_of(sum)};
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
