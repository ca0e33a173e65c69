// The backward pass of attend.cpp. It works out each row's gradient for its scores, then recomputes every
// tanh.
#include "cpu/attend_block.h"
#include "cpu/attend_narrow.h"
#include "cpu/attend_sums.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {
namespace {

struct GroupGradients {
  GroupGradient key, value;
};

// One thread's run of rows. Throughout, a row's `scores` end up replaced by their gradient.
class Backward {
 public:
  Backward(const Schedule& schedule, int row_part, GroupGradients& groups, const ParameterGradient& grad_v,
           const ParameterGradient& grad_feature_weight)
      : schedule_(schedule),
        p(schedule.params),
        block_(schedule, p.scores.data != nullptr),
        row_part_(row_part),
        groups_(groups),
        grad_v_(grad_v),
        grad_feature_weight_(grad_feature_weight),
        grad_contexts_(block_.most_rows * block_.value_width),
        grad_logits_(p.mode == AttendMode::kScores ? 0 : block_.most_rows * padded(p.slots)),
        most_waiting_(p.feature_count >= 4 ? 4 * kKeysAtOnce : kKeysAtOnce),
        part_size_((most_waiting_ + p.feature_count) * block_.row_stride +
                   most_waiting_ * block_.feature_width) {
    part_memory_.zeroed(block_.parts * part_size_ + 1);
  }

  void run(Range stretch) {
    const int threads = block_.parts > 1 ? schedule_.threads : 1;
    groups_.key.open(schedule_, p.grad_key, p.hidden, p.add_to_grad_key, stretch, threads);
    groups_.value.open(schedule_, p.grad_value, p.value_size, p.add_to_grad_value, stretch, threads);
    block_.for_blocks(stretch, [&] {
      if (p.mode == AttendMode::kScores) {
        block_.for_rows([&](const Row& row, int) { row.gather(row.scores, p.grad_out); });
      } else {
        through_softmax();
      }
      if (p.grad_query.data || p.grad_key.data || p.grad_v.data || p.grad_features.data ||
          p.grad_feature_weight.data) {
        through_tanh();
      }
      groups_.key.count_rows(block_.row_count);
      groups_.value.count_rows(block_.row_count);
    });
    groups_.key.settle();
    groups_.value.settle();
  }

 private:
  float* grad_logits(int r) const { return grad_logits_ + r * padded(p.slots); }
  float* grad_context(int r) const { return grad_contexts_ + r * block_.value_width; }

  void through_softmax() {
    if (!p.scores.data) block_.score();
    const auto recompute = [&](const Row& row) {
      if (p.scores.data) row.gather(row.scores, p.scores);
      row.make_logits();
      softmax_row(row.probabilities, row.logits, row.count);
    };
    if (p.mode == AttendMode::kAttention) {
      block_.for_rows([&](const Row& row, int r) {
        recompute(row);
        open_context(row, r);
      });
      if (p.grad_out.data || p.grad_value.data) through_values();
    }
    block_.for_rows([&](const Row& row, int r) {
      if (p.mode != AttendMode::kAttention) recompute(row);
      find_grad_logits(row, grad_logits(r));
      if (p.grad_bias.data) row.scatter(p.grad_bias, grad_logits(r), 0);
      for (int64_t i = 0; i < row.count; i += kLanes) {
        const Vec t = p.clip != 0 ? tanh(load(row.scores + i)) : Vec{};
        const Vec slope = p.clip != 0 ? p.clip * (1.0f - t * t) : splat(1);
        store(row.scores + i, load(grad_logits(r) + i) * slope / p.temperature);
      }
    });
  }

  // Starts the gradient of the weights in grad_logits, and leaves the weights after dropout in the row's
  // spare.
  void open_context(const Row& row, int r) const {
    p.grad_weights.data ? row.gather(grad_logits(r), p.grad_weights)
                        : fill(grad_logits(r), padded(row.count), 0);
    p.grad_out.data
        ? read_row(grad_context(r), p.grad_out, row.offset(p.grad_out), p.grad_out.slot_stride, p.value_size)
        : fill(grad_context(r), block_.value_width, 0);
    if (p.seed.data) row.apply_dropout(row.spare, row.probabilities);
  }

  void through_values() {
    float* grad_values = groups_.value.sums();
    block_.sweep(
        2 * p.value_size,
        [&](int part, const Row& row, int r, int64_t begin, int64_t count) {
          const float *grad = grad_context(r), *weights = p.seed.data ? row.spare : row.probabilities;
          const int64_t width = p.value_size, stride = groups_.value.stride();
          for (int64_t i = begin; i < begin + count; i += kKeysAtOnce) {
            const int64_t some = smaller<int64_t>(kKeysAtOnce, begin + count - i);
            FourRows values;
            block_.find_values(values, part, row, i, some);
            const Quad products = dot_products(grad, values, width);
            for (int k = 0; k < some; ++k) {
              grad_logits(r)[i + k] += products[k];
              if (grad_values)
                add_scaled(grad_values + row.key[i + k] * stride, weights[i + k], grad, stride);
            }
          }
        },
        [](int) {});
  }

  void find_grad_logits(const Row& row, float* grad) const {
    // Sets grad = term(grad, probability), and 0 where the logit is -inf, whatever came from above.
    const auto kept = [&](int64_t i, auto term) PTR_FAST_LAMBDA {
      return load(row.logits + i) == -kInf ? Vec{} : term(load(grad + i), load(row.probabilities + i));
    };
    const auto sum = [&](auto term) {
      return sum_over(padded(row.count), [&](int64_t i, auto) PTR_FAST_LAMBDA { return kept(i, term); });
    };
    const auto assign = [&](auto term) {
      for (int64_t i = 0; i < row.count; i += kLanes) store(grad + i, kept(i, term));
    };
    if (p.mode == AttendMode::kLogProbs) {
      row.gather(grad, p.grad_out);
      const float total = sum([](Vec g, Vec) { return g; });
      assign([&](Vec g, Vec probability) { return g - probability * total; });
    } else if (p.mode == AttendMode::kAttention) {
      if (p.seed.data) row.apply_dropout(grad, grad);
      const float mean = sum([](Vec g, Vec probability) { return g * probability; });
      assign([&](Vec g, Vec probability) { return probability * (g - mean); });
    } else if (row.count > 0) {
      const float g = row.logits[row.target] == -kInf ? 0.0f : read_one(p.grad_out, row.offset(p.grad_out));
      row.probabilities[row.target] -= 1;
      fill(grad, padded(row.count), g);
      assign([](Vec g, Vec difference) { return g * difference; });
    }
  }

  void through_tanh() {
    const int64_t width = block_.hidden_width;
    row_sums_.start(block_.parts, block_.row_count, 2 * width);  // the query's gradient, then v's
    if (p.grad_features.data) {
      block_.for_rows([&](const Row& row, int) {
        if (row.count < p.slots)
          fill(floats_at(p.grad_features, row.offset(p.grad_features)), p.slots * p.feature_count, 0);
      });
    }
    block_.sweep(
        2 * p.hidden,
        [&](int part, const Row& row, int r, int64_t begin, int64_t count) {
          if (row.form == Form::kProduct) return backpropagate<Form::kProduct>(part, row, r, begin, count);
          row.form == Form::kDirect ? backpropagate<Form::kDirect>(part, row, r, begin, count)
                                    : backpropagate<Form::kFactored>(part, row, r, begin, count);
        },
        [&](int part) {
          row_sums_.settle(part);
          if (p.grad_feature_weight.data) settle_feature_weight(part);
        });
    float* grad_v = nullptr;
    for (int r = 0; r < block_.row_count; ++r) {
      float* sums = row_sums_.finish(r);
      r == 0 ? void(grad_v = sums + width) : add_to(grad_v, sums + width, width);
      if (!p.grad_query.data) continue;
      produce_row(p.grad_query, block_.rows[r].offset(p.grad_query), 1, p.hidden, sums,
                  [&](int64_t h, auto)
                      PTR_FAST_LAMBDA { return load(sums + h) * load(block_.weights.v + h); });
    }
    grad_v_.add(row_part_, block_.rows[0].offset(p.grad_v), grad_v, p.hidden);
  }

  // The gradient of what goes into the tanh, for the k-th of the keys waiting for clear_waiting.
  float* grad_inside(int part, int k) const {
    return part_memory_ + part * part_size_ + k * block_.row_stride;
  }
  float* recent_feature_weight(int part, int64_t f) const {
    return grad_inside(part, most_waiting_) + f * block_.row_stride;
  }
  float* waiting_features(int part, int k) const {
    return recent_feature_weight(part, p.feature_count) + k * block_.feature_width;
  }

  template <Form kForm>
  void backpropagate(int part, const Row& row, int r, int64_t begin, int64_t count) const {
    const Block::KeyFinder find_keys = block_.key_finder(part, row, begin, count);
    const Weights weights = block_.weights;
    const float* query = block_.query_of(row);
    float *grad_query = row_sums_.recent(part, r), *grad_v = grad_query + block_.hidden_width;
    const bool through_features = p.grad_features.data || p.grad_feature_weight.data;
    float* grad_table = through_features ? nullptr : groups_.key.sums();
    const int64_t stride = grad_table ? groups_.key.stride() : block_.hidden_width;
    int waiting = 0;
    for (int64_t i = 0; i < count; i += kKeysAtOnce) {
      FourRows keys;
      float *grad_keys[kKeysAtOnce], last_grads[kKeysAtOnce];
      const float* grads = row.scores + begin + i;
      if (count - i < kKeysAtOnce) {
        for (int k = 0; k < kKeysAtOnce; ++k) last_grads[k] = i + k < count ? grads[k] : 0;
        grads = last_grads;
      }
      find_keys(keys, i);
      if (grad_table) {
        point_at(grad_keys, grad_table, stride, row.key + begin + i, count - i);
      } else {
        for (int k = 0; k < kKeysAtOnce; ++k) grad_keys[k] = grad_inside(part, waiting + k);
      }
      if (kForm == Form::kDirect && p.grad_feature_weight.data && block_.staged_needs(part).exact_slope) {
        backpropagate_keys<Form::kDirect, true>(query, keys, weights, grads, grad_query, grad_v, grad_keys,
                                                stride % kLanes == 0);
      } else {
        backpropagate_keys<kForm, false>(query, keys, weights, grads, grad_query, grad_v, grad_keys,
                                         stride % kLanes == 0);
      }
      if (!through_features) continue;
      spread_over_features(part, row, begin + i, smaller<int64_t>(kKeysAtOnce, count - i), waiting);
      waiting += kKeysAtOnce;
      if (waiting == most_waiting_ || i + kKeysAtOnce >= count) clear_waiting(part, waiting), waiting = 0;
    }
  }

  // From the four keys at hand, which are waiting from `place` on, to their own gradients and their
  // features'.
  __attribute__((noinline)) void spread_over_features(int part, const Row& row, int64_t begin, int64_t count,
                                                      int place) const {
    const int64_t stride = groups_.key.stride(), features = p.feature_count, width = block_.hidden_width;
    const FourRows inside = {grad_inside(part, place), grad_inside(part, place + 1),
                             grad_inside(part, place + 2), grad_inside(part, place + 3)};
    copy(waiting_features(part, place), block_.staged_features(part, 0), kKeysAtOnce * block_.feature_width);
    if (float* grad_keys = groups_.key.sums()) {
      for (int k = 0; k < count; ++k) add_to(grad_keys + row.key[begin + k] * stride, inside[k], stride);
    }
    if (!p.grad_features.data) return;
    float* grad_features = floats_at(p.grad_features, row.offset(p.grad_features));
    const auto write = [&](int64_t f, Quad products) PTR_FAST_LAMBDA {
      for (int k = 0; k < count; ++k) grad_features[row.slot[begin + k] * features + f] = products[k];
    };
    int64_t f = 0;
    for (; f + 2 <= features; f += 2) {
      const float *first = block_.feature_weight(f), *second = block_.feature_weight(f + 1);
      Vec firsts[kKeysAtOnce] = {}, seconds[kKeysAtOnce] = {};
      for (int64_t h = 0; h < width; h += kLanes) {
        const Vec a = load(first + h), b = load(second + h);
        for (int k = 0; k < kKeysAtOnce; ++k) {
          const Vec x = load(inside[k] + h);
          firsts[k] += a * x, seconds[k] += b * x;
        }
      }
      write(f, sums_of(firsts)), write(f + 1, sums_of(seconds));
    }
    if (f < features) write(f, dot_products(block_.feature_weight(f), inside, width));
  }

  // From all `count` waiting keys to feature_weight's gradient, which is too large to pass over for every
  // four.
  __attribute__((noinline)) void clear_waiting(int part, int count) const {
    const float *x = waiting_features(part, 0), *inside = grad_inside(part, 0);
    const int64_t width = block_.hidden_width, x_stride = block_.feature_width, stride = block_.row_stride;
    const auto row = [=](int64_t k) PTR_FAST_LAMBDA { return inside + k * stride; };
    const int64_t features = p.grad_feature_weight.data ? p.feature_count : 0;
    int64_t f = 0;
    for (; f + 4 <= features; f += 4) {
      float* const to[4] = {recent_feature_weight(part, f), recent_feature_weight(part, f + 1),
                            recent_feature_weight(part, f + 2), recent_feature_weight(part, f + 3)};
      add_products(
          to, width, count, [&to](int r, int64_t h, auto) PTR_FAST_LAMBDA { return load(to[r] + h); },
          [=](int r, int64_t k) PTR_FAST_LAMBDA { return x[k * x_stride + f + r]; }, row);
    }
    for (; f < features; ++f) {
      add_weighted_rows(
          recent_feature_weight(part, f), width, count,
          [=](int64_t k) PTR_FAST_LAMBDA { return x[k * x_stride + f]; }, row);
    }
    fill(grad_inside(part, 0), count * stride, 0);
  }

  void settle_feature_weight(int part) const {
    const int64_t offset = block_.rows[0].offset(p.grad_feature_weight);
    for (int64_t f = 0; f < p.feature_count; ++f) {
      grad_feature_weight_.add(row_part_ + part, offset + f * p.hidden, recent_feature_weight(part, f),
                               p.hidden);
    }
    fill(recent_feature_weight(part, 0), p.feature_count * block_.row_stride, 0);
  }

  const Schedule& schedule_;
  const AttendParams& p;
  Block block_;
  const int row_part_;
  GroupGradients& groups_;
  const ParameterGradient &grad_v_, &grad_feature_weight_;
  Buffer<float> grad_contexts_, grad_logits_, part_memory_;
  const int most_waiting_;
  const int64_t part_size_;
  RowSums row_sums_;
};

}  // namespace

void attend_backward(const AttendParams& p, int threads) {
  if (p.grid.rows == 0) return;
  if (is_narrow(p, true)) return attend_narrow_backward(p, threads);
  const Schedule schedule(p, threads, true);
  const PerPart<GroupGradients> groups(schedule.row_parts);
  const ParameterGradient grad_v(p.grad_v, p.v_count * p.hidden, schedule.row_parts);
  const ParameterGradient grad_feature_weight(
      p.grad_feature_weight, p.feature_weight_count * p.feature_count * p.hidden, schedule.parts());
  for_parts(schedule.row_parts, threads, [&](int part) {
    Backward backward(schedule, part, groups[part], grad_v, grad_feature_weight);
    schedule.for_groups(part, [&](Range stretch) { backward.run(stretch); });
  });
  for (int part = 1; part < schedule.row_parts; ++part) {
    groups[part].key.hand_over(threads);
    groups[part].value.hand_over(threads);
  }
  grad_v.finish();
  grad_feature_weight.finish();
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
