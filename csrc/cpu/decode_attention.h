// The attention of a decoding step: one query against a list of an instance's slots.
#pragma once

#include "core/params.h"
#include "cpu/linear.h"

namespace ptr_fast::cpu::PTR_FAST_ISA::decoding {

inline int64_t slots_of(const DecodeParams& p) { return p.items + p.end_token; }
inline int64_t features_of(const DecodeParams& p) { return p.relative * (p.point_size + 1); }

struct Attention {
  Attention(const DecoderAttention& given, int64_t hidden, bool used)
      : keys(given.keys),
        feature_weight(given.feature_weight),
        project(given.weight, given.bias, used, hidden, hidden) {
    v.zeroed(padded(hidden));
    if (used) copy(v, given.v, hidden);
    weights = weights_of(v, hidden);
  }
  const float *keys, *feature_weight;
  Linear project;
  Buffer<float> v;
  Weights weights;
};

struct Choices {
  int64_t instance;
  const int32_t* list;
  int64_t count;
  float* bearings;  // [features, padded(count)]
};

// Writes how each choice lies from item `from` (-1 for none yet) as the `place`-th set of bearings.
// The end token lies at item `first`.
inline void write_bearings(const DecodeParams& p, const Choices& choices, int64_t place, int64_t from,
                           int64_t first) {
  const int64_t size = p.point_size, stride = padded(choices.count);
  float *direction = choices.bearings + place * (size + 1) * stride, *distance = direction + size * stride;
  if (from < 0) return fill(direction, (size + 1) * stride, 0);
  const float *points = p.points + choices.instance * p.items * size, *origin = points + from * size;
  store(distance + stride - kLanes, splat(1));
  for (int64_t i = 0; i < choices.count; ++i) {
    const float* point = points + (choices.list[i] == p.items ? first : choices.list[i]) * size;
    float squared = 0;
    for (int64_t c = 0; c < size; ++c) squared += (point[c] - origin[c]) * (point[c] - origin[c]);
    distance[i] = squared + 1e-14f;
    const float inverse = 1 / __builtin_sqrtf(distance[i]);
    for (int64_t c = 0; c < size; ++c) direction[c * stride + i] = (point[c] - origin[c]) * inverse;
  }
  for (int64_t i = 0; i < choices.count; i += kLanes) store(distance + i, log(load(distance + i)) * 0.125f);
}

// Scores the keys of some consecutive instances: by their exponentials, or directly if bearings are added.
class KeyScorer {
 public:
  KeyScorer(const DecodeParams& params, const Attention& attention)
      : p(params), attention_(attention), staged_(kKeysAtOnce * padded(p.hidden)) {}

  void prepare(Range instances) {
    if (p.relative) return;
    first_ = instances.begin;
    const int64_t keys = (instances.end - first_) * slots_of(p);
    exps_.reserve(keys * padded(p.hidden)), peaks_.reserve(keys);
    for (int64_t s = 0; s < keys; ++s) {
      peaks_[s] = exponentiate(exps_ + s * padded(p.hidden), keys_of(first_) + s * p.hidden, p.hidden);
    }
  }

  const Linear& project() const { return attention_.project; }
  const float* keys_of(int64_t instance) const { return attention_.keys + instance * slots_of(p) * p.hidden; }

  // Overwrites the query.
  void score(float* scores, float* query, const Choices& choices) const {
    const int32_t* list = choices.list;
    const int64_t count = choices.count;
    store(scores + padded(count) - kLanes, Vec{});
    if (p.relative) return score_with_bearings(scores, query, choices);
    const int64_t first_key = (choices.instance - first_) * slots_of(p);
    const Form form = prepare_query(query, peak_among(peaks_ + first_key, list, count), attention_.weights);
    const int64_t stride = form == Form::kDirect ? p.hidden : padded(p.hidden);
    const float* table = form == Form::kDirect ? keys_of(choices.instance) : exps_ + first_key * stride;
    score_run(form, scores, query, attention_.weights, count, [=](FourRows& keys, int64_t i) PTR_FAST_LAMBDA {
      point_at(keys, table, stride, list + i, count - i);
    });
  }

 private:
  void score_with_bearings(float* scores, const float* query, const Choices& choices) const {
    const int64_t hidden = p.hidden, count = choices.count, stride = padded(count);
    const float* weight = attention_.feature_weight;
    float* staged[kKeysAtOnce];
    for (int k = 0; k < kKeysAtOnce; ++k) staged[k] = staged_ + k * padded(hidden);
    score_run(Form::kDirect, scores, query, attention_.weights, count,
              [&](FourRows& keys, int64_t i) PTR_FAST_LAMBDA {
                point_at(keys, keys_of(choices.instance), hidden, choices.list + i, count - i);
                const float* bearings = choices.bearings + i;
                const int64_t last = count - i - 1;
                add_products(
                    staged, hidden, features_of(p),
                    [&](int k, int64_t h, auto lanes) PTR_FAST_LAMBDA { return lanes.load(keys[k] + h); },
                    [=](int k, int64_t f)
                        PTR_FAST_LAMBDA { return bearings[f * stride + smaller<int64_t>(k, last)]; },
                    [=](int64_t f) PTR_FAST_LAMBDA { return weight + f * hidden; });
                for (int k = 0; k < kKeysAtOnce; ++k) keys[k] = staged[k];
              });
  }

  const DecodeParams& p;
  const Attention& attention_;
  Buffer<float> staged_, exps_, peaks_;
  int64_t first_ = 0;
};

}  // namespace ptr_fast::cpu::PTR_FAST_ISA::decoding
