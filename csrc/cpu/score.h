// The inner loops of v · tanh(q + k): one query against four keys, with hidden units in the lanes.
// Keys come by pointer, so masked, visited and non-candidate keys cost nothing.
//
// tanh(q + k) = 1 - 2 / (1 + e^{2q} · e^{2k}). Where a key meets several queries, the exponentials are taken
// once per query and per key, and the loop is left with multiply-adds and a division.
#pragma once

#include "cpu/rows.h"
#include "cpu/simd/math.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

constexpr int kKeysAtOnce = 4;
using FourRows = const float* [kKeysAtOnce];

enum class Form {
  kDirect,    // tanh(q + k) on the values themselves; serves every input
  kFactored,  // on the exponentials, one division per unit
  kPaired,    // the same, with two units sharing a division
  kProduct,   // not additive at all: q · k, for attention with the tanh outside
};

constexpr bool reads_exponentials(Form form) { return form == Form::kFactored || form == Form::kPaired; }

constexpr float kLargestFactor = 40;  // e^{2·40} and its inverse are normal floats

// From the largest magnitudes in a query, its keys and v.
inline Form form_for(float query_peak, float key_peak, float v_peak) {
  const float reach = query_peak + key_peak;
  // Close to 0, 1 - 2 / (1 + ...) cancels and loses tanh's leading digits.
  if (larger(query_peak, key_peak) > kLargestFactor || reach < 0.25f || v_peak > 1e18f) return Form::kDirect;
  return reach < 20 ? Form::kPaired : Form::kFactored;  // a pair's denominators multiply to e^{4·reach}
}

// The largest magnitude in a row, or inf if it holds a NaN.
inline float peak_of(const float* x, int64_t count) {
  Ints peak{};  // as integers, magnitudes keep their order and NaN is the largest
  for_vectors(0, count, [&](int64_t i, auto lanes) PTR_FAST_LAMBDA {
    const Ints size = bit_cast<Ints>(magnitude(lanes.load(x + i)));
    peak = peak > size ? peak : size;
  });
  const Vec lanes = bit_cast<Vec>(peak);
  return max_of(lanes == lanes ? lanes : splat(kInf));
}

// The largest of the listed keys' peaks.
inline float peak_among(const float* peaks, const int32_t* list, int64_t count) {
  float even = 0, odd = count % 2 ? peaks[list[count - 1]] : 0;
  for (int64_t i = 0; i + 1 < count; i += 2)
    even = larger(even, peaks[list[i]]), odd = larger(odd, peaks[list[i + 1]]);
  return larger(even, odd);
}

// Writes e^{2x} and returns the peak of x. Past kLargestFactor the exponentials mean nothing.
inline float exponentiate(float* to, const float* x, int64_t count) {
  const float peak = peak_of(x, count);
  for_vectors(0, count, [&](int64_t i, auto lanes) PTR_FAST_LAMBDA {
    lanes.store(to + i, exp(2.0f * at_most(lanes.load(x + i), splat(kLargestFactor))));
  });
  return peak;
}

// v, padded with zeros, with what the factored forms need to know of it.
struct Weights {
  const float* v;
  int64_t hidden;
  float sum, peak;
};

inline Weights weights_of(const float* v, int64_t hidden) {
  double sum = 0;
  for (int64_t i = 0; i < hidden; i += kLanes) sum += sum_of(load(v + i));
  return {v, hidden, static_cast<float>(sum), peak_of(v, hidden)};
}

// Chooses the form for a padded query, and turns the query into what that form reads.
inline Form prepare_query(float* query, float key_peak, const Weights& weights) {
  const Form form = form_for(peak_of(query, weights.hidden), key_peak, weights.peak);
  for (int64_t h = 0; form != Form::kDirect && h < weights.hidden; h += kLanes)
    store(query + h, exp(2.0f * load(query + h)));
  return form;
}

// The query is padded with finite values. In the factored forms, it and the keys are exponentials.
template <Form kForm>
PTR_FAST_INLINE Quad score_keys(const float* query, const FourRows& keys, const Weights& weights) {
  const float* v = weights.v;
  Vec sums[kKeysAtOnce] = {};
  int64_t done = 0;
  if constexpr (kForm == Form::kPaired) {
    for (; done + 2 * kLanes <= weights.hidden; done += 2 * kLanes) {
      const Vec q0 = load(query + done), q1 = load(query + done + kLanes);
      const Vec v0 = load(v + done), v1 = load(v + done + kLanes);
      for (int k = 0; k < kKeysAtOnce; ++k) {
        const Vec d0 = q0 * load(keys[k] + done) + 1.0f, d1 = q1 * load(keys[k] + done + kLanes) + 1.0f;
        sums[k] += quotient(v0 * d1 + v1 * d0, d0 * d1);
      }
    }
  }
  for_vectors(done, weights.hidden, [&](int64_t h, auto lanes) PTR_FAST_LAMBDA {
    const Vec q = load(query + h), weight = load(v + h);
    for (int k = 0; k < kKeysAtOnce; ++k) {
      const Vec key = lanes.load(keys[k] + h);
      if constexpr (kForm == Form::kProduct)
        sums[k] += (weight * q) * key;
      else
        sums[k] += kForm == Form::kDirect ? weight * tanh(q + key) : quotient(weight, q * key + 1.0f);
    }
  });
  const Quad totals = sums_of(sums);
  // A product can overflow, and a score of -inf would read as masked.
  if constexpr (kForm == Form::kProduct) return totals == -kInf ? Quad{} - __FLT_MAX__ : totals;
  return kForm == Form::kDirect ? totals : weights.sum - 2.0f * totals;
}

// Adds the gradients of Σ_k grad[k] · score[k]. grad_query and grad_v are padded; grad_query still lacks its
// factor v.
template <Form kForm, bool kExactSlope>
PTR_FAST_INLINE void backpropagate_keys(const float* query, const FourRows& keys, const Weights& weights,
                                        const float* grad, float* grad_query, float* grad_v,
                                        float* const (&grad_keys)[kKeysAtOnce], bool grad_keys_padded) {
  const float* v = weights.v;
  const Vec g[kKeysAtOnce] = {splat(grad[0]), splat(grad[1]), splat(grad[2]), splat(grad[3])};
  for_vectors(0, weights.hidden, [&](int64_t h, auto lanes) PTR_FAST_LAMBDA {
    const Vec q = load(query + h), weight = load(v + h);
    Vec to_query = load(grad_query + h), to_v = load(grad_v + h), t[kKeysAtOnce], slopes[kKeysAtOnce];
    for (int k = 0; k < kKeysAtOnce; ++k) {
      const Vec key = lanes.load(keys[k] + h);
      if constexpr (kForm == Form::kProduct) {
        t[k] = q * key, slopes[k] = key;
      } else if constexpr (kExactSlope) {
        const TanhAndSlope both = tanh_and_slope_given(exp_of_twice(q + key));
        t[k] = both.tanh, slopes[k] = both.slope;
      } else {
        t[k] = kForm == Form::kDirect ? tanh(q + key) : 1.0f - quotient(splat(2), q * key + 1.0f);
      }
    }
    for (int k = 0; k < kKeysAtOnce; ++k) {
      constexpr bool kProduct = kForm == Form::kProduct;
      const Vec gt = g[k] * t[k], slope = kExactSlope || kProduct ? g[k] * slopes[k] : g[k] - gt * t[k];
      to_v += gt;
      to_query += slope;
      const auto add = [&](auto access) PTR_FAST_LAMBDA {
        access.store(grad_keys[k] + h,
                     access.load(grad_keys[k] + h) + (kProduct ? g[k] * q : slope) * weight);
      };
      grad_keys_padded ? add(WholeVector{}) : add(lanes);
    }
    store(grad_query + h, to_query);
    store(grad_v + h, to_v);
  });
}

// Stores the first `count` of four results, or all of them.
PTR_FAST_INLINE void store_four(float* to, Quad four, int64_t count) {
  typedef float UnalignedQuad __attribute__((vector_size(16), aligned(4)));
  if (count >= kKeysAtOnce) {
    *reinterpret_cast<UnalignedQuad*>(to) = four;
    return;
  }
  to[0] = four[0];
  if (count > 1) to[1] = four[1];
  if (count > 2) to[2] = four[2];
}

// Points at rows number list[0..3] of a table. Past `count`, the last one repeats.
template <class Float>
PTR_FAST_INLINE void point_at(Float* (&rows)[kKeysAtOnce], Float* table, int64_t stride, const int32_t* list,
                              int64_t count) {
  for (int k = 0; k < kKeysAtOnce; ++k) rows[k] = table + list[smaller<int64_t>(k, count - 1)] * stride;
}

// Scores `count` keys. find_keys(keys, i) points at the four from the i-th on.
template <class FindKeys>
PTR_FAST_INLINE void score_run(Form form, float* scores, const float* query, const Weights weights,
                               int64_t count, FindKeys find_keys) {
  const auto run = [&](auto score) PTR_FAST_LAMBDA {
    for (int64_t i = 0; i < count; i += kKeysAtOnce) {
      FourRows keys;
      find_keys(keys, i);
      store_four(scores + i, score(keys), count - i);
    }
  };
  if (form == Form::kPaired) {
    run([&](const FourRows& keys)
            PTR_FAST_LAMBDA { return score_keys<Form::kPaired>(query, keys, weights); });
  } else if (form == Form::kFactored) {
    run([&](const FourRows& keys)
            PTR_FAST_LAMBDA { return score_keys<Form::kFactored>(query, keys, weights); });
  } else if (form == Form::kProduct) {
    run([&](const FourRows& keys)
            PTR_FAST_LAMBDA { return score_keys<Form::kProduct>(query, keys, weights); });
  } else {
    run([&](const FourRows& keys)
            PTR_FAST_LAMBDA { return score_keys<Form::kDirect>(query, keys, weights); });
  }
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
