// A pointer network's decoding loop. Instances are independent, so each thread takes a few at a time through
// all their steps, with no synchronisation. Visited items leave a hypothesis's list and cost nothing
// afterwards.
#include "cpu/distribution.h"
#include "cpu/entry_points.h"
#include "cpu/linear.h"
#include "cpu/lstm_cell.h"
#include "cpu/top_k.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {
namespace {

struct Attention {
  Attention(const DecoderAttention& given, int64_t hidden, bool used)
      : keys(given.keys), project(given.weight, given.bias, used, hidden, hidden) {
    v.zeroed(padded(hidden));
    if (used) copy(v, given.v, hidden);
    weights = weights_of(v, hidden);
  }
  const float* keys;
  Linear project;
  Buffer<float> v;
  Weights weights;
};

struct Network {
  explicit Network(const DecodeParams& p)
      : cell(p.cell_weight, p.cell_bias, 4, p.hidden, p.input_size + p.hidden),
        glimpse(p.glimpse, p.hidden, p.glimpses > 0),
        pointer(p.pointer, p.hidden, true) {}
  Linear cell;
  Attention glimpse, pointer;
};

// The exponentials of some consecutive instances' keys.
class KeyFactors {
 public:
  void prepare(const DecodeParams& p, const Attention& attention, Range instances) {
    first_ = instances.begin;
    const int64_t keys = (instances.end - first_) * p.items;
    exps_.reserve(keys * padded(p.hidden)), peaks_.reserve(keys);
    for (int64_t s = 0; s < keys; ++s) {
      peaks_[s] = exponentiate(exps_ + s * padded(p.hidden),
                               attention.keys + (first_ * p.items + s) * p.hidden, p.hidden);
    }
  }

  // Overwrites the query.
  void score(float* scores, const DecodeParams& p, const Attention& attention, int64_t instance, float* query,
             const int32_t* list, int64_t count) const {
    const int64_t first_key = (instance - first_) * p.items;
    const Form form = prepare_query(query, peak_among(peaks_ + first_key, list, count), attention.weights);
    const int64_t stride = form == Form::kDirect ? p.hidden : padded(p.hidden);
    const float* table =
        form == Form::kDirect ? attention.keys + instance * p.items * stride : exps_ + first_key * stride;
    store(scores + padded(count) - kLanes, Vec{});
    score_run(form, scores, query, attention.weights, count, [=](FourRows& keys, int64_t i) PTR_FAST_LAMBDA {
      point_at(keys, table, stride, list + i, count - i);
    });
  }

 private:
  Buffer<float> exps_, peaks_;
  int64_t first_ = 0;
};

// The hypotheses that are alive at one step, each a row of every array.
struct Hypotheses {
  Hypotheses(int64_t most, int64_t state_width, int64_t items)
      : instance(most), result(most), log_prob(most), state(most * state_width), unvisited(most * items) {}
  int64_t count = 0;
  Buffer<int64_t> instance, result;  // result: its row in the outputs, were it to finish now
  Buffer<float> log_prob;
  Buffer<float> state;        // the cell's input, hidden state and memory
  Buffer<int32_t> unvisited;  // ascending
};

class Decoder {
 public:
  Decoder(const DecodeParams& params, const Network& network, int64_t most_rows)
      : p(params),
        net_(network),
        most_rows_(most_rows),
        hidden_width_(padded(p.hidden)),
        state_width_(p.input_size + 2 * hidden_width_),
        first_(most_rows, state_width_, p.items),
        second_(most_rows, state_width_, p.items),
        gates_(most_rows * net_.cell.width()),
        queries_(most_rows * net_.pointer.project.width()),
        glimpsed_(most_rows * hidden_width_),
        logits_(most_rows * padded(p.items)),
        terms_(padded(p.items)),
        trail_(p.items * most_rows),
        top_(p.width, p.uniforms ? 1 : p.width, p.items) {}

  // `results` are rows of the outputs: whole instances for a beam, any stretch for samples.
  void run(Range results) {
    const Range instances{results.begin / p.width, divide_up(results.end, p.width)};
    if (p.glimpses > 0) glimpse_keys_.prepare(p, net_.glimpse, instances);
    pointer_keys_.prepare(p, net_.pointer, instances);
    now_->count = 0;
    for (int64_t result = results.begin; result < results.end; ++result) start(result);
    for (step_ = 0; now_->count > 0; ++step_) {
      advance_cell();
      point();
      next_->count = 0;
      p.uniforms ? draw_samples() : keep_best();
      Hypotheses* const done = now_;
      now_ = next_, next_ = done;
    }
  }

 private:
  struct Choice {
    int32_t parent, item;
  };

  int64_t length_of(int64_t instance) const { return p.lengths ? p.lengths[instance] : p.items; }
  int64_t choices_of(int64_t row) const { return length_of(now_->instance[row]) - step_; }
  float* hidden_of(const Hypotheses& of, int64_t row) const {
    return of.state + row * state_width_ + p.input_size;
  }
  float* logits_of_row(int64_t row) const { return logits_ + row * padded(p.items); }

  void start(int64_t result) {
    const int64_t instance = result / p.width, length = length_of(instance);
    const bool alive = p.uniforms || result % p.width == 0;
    for (int64_t i = 0; i < p.items; ++i) p.indices[result * p.items + i] = -1;
    p.log_prob[result] = alive && length == 0 ? 0 : -kInf;
    if (!alive || length == 0) return;
    const int64_t row = now_->count++;
    now_->instance[row] = instance, now_->result[row] = result, now_->log_prob[row] = 0;
    float* hidden = hidden_of(*now_, row);
    copy(hidden - p.input_size, p.first_input, p.input_size);
    fill(hidden, 2 * hidden_width_, 0);
    copy(hidden, p.summary + instance * p.hidden, p.hidden);
    copy(hidden + hidden_width_, hidden, p.hidden);
    for (int32_t i = 0; i < length; ++i) now_->unvisited[row * p.items + i] = i;
  }

  void advance_cell() {
    const int64_t width = hidden_width_;
    net_.cell.apply(gates_, now_->state, state_width_, now_->count);
    for (int64_t row = 0; row < now_->count; ++row) {
      float* hidden = hidden_of(*now_, row);
      advance_lstm_cell(hidden, hidden + width, gates_ + row * net_.cell.width(), width);
    }
  }

  // Leaves each row's logits over its unvisited items.
  void point() {
    const float* source = hidden_of(*now_, 0);
    int64_t source_stride = state_width_;
    const auto score_rows = [&](const Attention& attention, const KeyFactors& keys, auto finish) {
      attention.project.apply(queries_, source, source_stride, now_->count);
      for (int64_t row = 0; row < now_->count; ++row) {
        keys.score(logits_of_row(row), p, attention, now_->instance[row],
                   queries_ + row * attention.project.width(), now_->unvisited + row * p.items,
                   choices_of(row));
        finish(row, logits_of_row(row), choices_of(row));
      }
    };
    for (int64_t glimpse = 0; glimpse < p.glimpses; ++glimpse) {
      score_rows(net_.glimpse, glimpse_keys_, [&](int64_t row, float* scores, int64_t count) {
        pad_logits(scores, count);
        softmax_row(terms_, scores, count);
        add_glimpse(row, count);
      });
      source = glimpsed_, source_stride = hidden_width_;
    }
    score_rows(net_.pointer, pointer_keys_, [&](int64_t, float* scores, int64_t count) {
      for (int64_t i = 0; i < count; i += kLanes)
        store(scores + i, logits_of(load(scores + i), p.clip, p.temperature));
      pad_logits(scores, count);
    });
  }

  // The next query is the hidden state plus the weighted mean of the glimpse's keys.
  void add_glimpse(int64_t row, int64_t count) {
    constexpr int64_t kTile = 32;
    const int64_t hidden = p.hidden;
    const float* keys = net_.glimpse.keys + now_->instance[row] * p.items * hidden;
    float* glimpsed = glimpsed_ + row * hidden_width_;
    copy(glimpsed, hidden_of(*now_, row), hidden_width_);
    for (int64_t begin = 0; begin < count; begin += kTile) {
      const int32_t* list = now_->unvisited + row * p.items + begin;
      const float* weights = terms_ + begin;
      add_weighted_rows(
          glimpsed, hidden, smaller(kTile, count - begin),
          [=](int64_t i) PTR_FAST_LAMBDA { return weights[i]; },
          [=](int64_t i) PTR_FAST_LAMBDA { return keys + list[i] * hidden; });
    }
  }

  void draw_samples() {
    for (int64_t row = 0; row < now_->count; ++row) {
      const int64_t result = now_->result[row], count = choices_of(row);
      const float* logits = logits_of_row(row);
      const Draw drawn = draw(logits, count, shift_of(logits, count),
                              p.uniforms[step_ * p.batch * p.width + result], terms_);
      if (drawn.index >= 0) extend(row, drawn.index, result, now_->log_prob[row] + drawn.log_prob);
    }
  }

  void keep_best() {
    for (int64_t first = 0, end = 0; first < now_->count; first = end) {
      const int64_t instance = now_->instance[first], count = choices_of(first);
      for (; end < now_->count && now_->instance[end] == instance; ++end)
        log_softmax_in_place(logits_of_row(end), count);
      // A lone beam's score changes no ranking, and adding it first would round near-ties into ties.
      const float none = 0, base = p.width == 1 ? now_->log_prob[first] : 0;
      const int64_t found = top_.select(
          p.width == 1 ? &none : now_->log_prob + first, end - first, count,
          [&](int64_t beam, int64_t begin, int64_t) { return logits_of_row(first + beam) + begin; });
      for (int64_t rank = 0; rank < found; ++rank) {
        const int64_t position = top_.position_at(rank);
        extend(first + position / count, position % count, instance * p.width + rank,
               base + top_.score_at(rank));
      }
    }
  }

  // Hypothesis `parent` goes on with its `choice`-th unvisited item.
  void extend(int64_t parent, int64_t choice, int64_t result, float log_prob) {
    const int64_t instance = now_->instance[parent], left = choices_of(parent) - 1;
    const int32_t* unvisited = now_->unvisited + parent * p.items;
    Choice made{static_cast<int32_t>(parent), unvisited[choice]};
    if (left == 0) {
      p.log_prob[result] = log_prob;
      for (int64_t step = step_; step >= 0; --step) {
        p.indices[result * p.items + step] = made.item;
        if (step > 0) made = trail_[(step - 1) * most_rows_ + made.parent];
      }
      return;
    }
    const int64_t row = next_->count++;
    trail_[step_ * most_rows_ + row] = made;
    next_->instance[row] = instance, next_->result[row] = result, next_->log_prob[row] = log_prob;
    float* hidden = hidden_of(*next_, row);
    copy(hidden - p.input_size, p.inputs + (instance * p.items + made.item) * p.input_size, p.input_size);
    copy(hidden, hidden_of(*now_, parent), 2 * hidden_width_);
    int32_t* still_unvisited = next_->unvisited + row * p.items;
    __builtin_memcpy(still_unvisited, unvisited, choice * sizeof(int32_t));
    __builtin_memcpy(still_unvisited + choice, unvisited + choice + 1, (left - choice) * sizeof(int32_t));
  }

  const DecodeParams& p;
  const Network& net_;
  const int64_t most_rows_, hidden_width_, state_width_;
  Hypotheses first_, second_, *now_ = &first_, *next_ = &second_;
  Buffer<float> gates_, queries_, glimpsed_, logits_, terms_;
  Buffer<Choice> trail_;  // [step, row]: how each hypothesis of the next step came about
  KeyFactors glimpse_keys_, pointer_keys_;
  TopK top_;
  int64_t step_ = 0;
};

}  // namespace

void decode(const DecodeParams& p, int threads) {
  const Network network(p);
  // Enough rows at a time to pay for reading the weights, and few enough for their keys to stay in cache.
  const int64_t rows_wanted = (p.items * p.hidden > 1 << 15 ? 1 : 2) * Linear::kTileRows;
  const int64_t rows_per_unit = p.uniforms ? 1 : p.width, units = p.batch * p.width / rows_per_unit;
  const int64_t units_at_a_time = smaller(units, divide_up(rows_wanted, rows_per_unit));
  const int64_t cycles = rows_per_unit * p.items * (p.hidden * (p.hidden + p.items) / 4 + 500);
  parallel_for(units, cycles, threads, [&](Range mine) {
    Decoder decoder(p, network, units_at_a_time * rows_per_unit);
    for (int64_t unit = mine.begin; unit < mine.end; unit += units_at_a_time) {
      decoder.run({unit * rows_per_unit, smaller(mine.end, unit + units_at_a_time) * rows_per_unit});
    }
  });
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
