// A pointer network's decoding loop. Instances are independent, so each thread takes a few at a time through
// all their steps, with no synchronisation. Visited items leave a hypothesis's list and cost nothing
// afterwards.
#include "cpu/decode_attention.h"
#include "cpu/distribution.h"
#include "cpu/entry_points.h"
#include "cpu/linear.h"
#include "cpu/lstm_cell.h"
#include "cpu/top_k.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {
namespace {

using namespace decoding;

struct Network {
  explicit Network(const DecodeParams& p)
      : cell(p.cell_weight, p.cell_bias, 4, p.hidden, p.input_size + p.hidden),
        glimpse(p.glimpse, p.hidden, p.glimpses > 0),
        pointer(p.pointer, p.hidden, true) {}
  Linear cell;
  Attention glimpse, pointer;
};

// How many items a sequence over `length` can hold.
int64_t most_steps(const DecodeParams& p, int64_t length) {
  return p.group_size ? (length >= p.group_size) * length * p.group_size * p.groups_per_item : length;
}

// The hypotheses that are alive at one step, each a row of every array.
struct Hypotheses {
  Hypotheses(int64_t most, int64_t state_width, int64_t slots)
      : instance(most),
        result(most),
        log_prob(most),
        state(most * state_width),
        first_item(most),
        unvisited(most * slots) {}
  int64_t count = 0;
  Buffer<int64_t> instance, result;  // result: a sample's row in the outputs
  Buffer<float> log_prob;
  Buffer<float> state;  // the cell's input, hidden state and memory
  Buffer<int32_t> first_item;
  Buffer<int32_t> unvisited;  // ascending
};

class Decoder {
 public:
  Decoder(const DecodeParams& params, const Network& network, int64_t most_rows)
      : p(params),
        net_(network),
        most_rows_(most_rows),
        slots_(slots_of(p)),
        steps_(most_steps(p, p.items)),
        hidden_width_(padded(p.hidden)),
        state_width_(p.input_size + 2 * hidden_width_),
        first_(most_rows, state_width_, slots_),
        second_(most_rows, state_width_, slots_),
        gates_(most_rows * net_.cell.width()),
        queries_(most_rows * net_.pointer.project.width()),
        glimpsed_(most_rows * hidden_width_),
        logits_(most_rows * padded(slots_)),
        terms_(padded(slots_)),
        bearings_(most_rows * features_of(p) * padded(slots_)),
        trail_(steps_ * most_rows),
        glimpse_(p, net_.glimpse),
        pointer_(p, net_.pointer),
        top_(p.width, p.uniforms ? 1 : p.width, slots_) {}

  // `results` are rows of the outputs: whole instances for a beam, any stretch for samples.
  void run(Range results) {
    const Range instances{results.begin / p.results, divide_up(results.end, p.results)};
    if (p.glimpses > 0) glimpse_.prepare(instances);
    pointer_.prepare(instances);
    now_->count = step_ = 0;
    for (int64_t result = results.begin; result < results.end; ++result) start(result);
    for (; now_->count > 0; ++step_) {
      check_interruption();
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

  // The end token is the last of a list, so inside a group it is simply not counted.
  int64_t choices_at(int64_t instance, int64_t step) const {
    const int64_t length = length_of(instance), taken = p.group_size ? step % p.group_size : step;
    if (step == most_steps(p, length)) return p.end_token;
    return length - taken + (p.end_token && !(p.group_size && taken));
  }
  int64_t choices_of(int64_t row) const { return choices_at(now_->instance[row], step_); }
  Choices choices_in(int64_t row) const {
    return {now_->instance[row], now_->unvisited + row * slots_, choices_of(row),
            bearings_ + row * features_of(p) * padded(slots_)};
  }
  void open_all(int32_t* list, int64_t instance, int64_t step) const {
    const int64_t items = choices_at(instance, step) - p.end_token;
    for (int32_t i = 0; i < items; ++i) list[i] = i;
    if (p.end_token) list[items] = static_cast<int32_t>(p.items);
  }
  float* hidden_of(const Hypotheses& of, int64_t row) const {
    return of.state + row * state_width_ + p.input_size;
  }
  float* logits_of_row(int64_t row) const { return logits_ + row * padded(slots_); }

  void start(int64_t result) {
    const int64_t instance = result / p.results, length = length_of(instance);
    const bool alive = p.uniforms || result % p.results == 0;
    for (int64_t i = 0; i < steps_; ++i) p.indices[result * steps_ + i] = -1;
    p.log_prob[result] = alive && length == 0 ? 0 : -kInf;
    if (!alive || length == 0) return;
    const int64_t row = now_->count++;
    now_->instance[row] = instance, now_->result[row] = result, now_->log_prob[row] = 0;
    float* hidden = hidden_of(*now_, row);
    copy(hidden - p.input_size, p.first_input, p.input_size);
    fill(hidden, 2 * hidden_width_, 0);
    copy(hidden, p.summary + instance * p.hidden, p.hidden);
    copy(hidden + hidden_width_, hidden, p.hidden);
    open_all(now_->unvisited + row * slots_, instance, 0);
  }

  void advance_cell() {
    const int64_t width = hidden_width_;
    net_.cell.apply(gates_, now_->state, state_width_, now_->count);
    for (int64_t row = 0; row < now_->count; ++row) {
      float* hidden = hidden_of(*now_, row);
      advance_lstm_cell(hidden, hidden + width, gates_ + row * net_.cell.width(), width);
    }
  }

  void take_bearings(int64_t row) {
    Choice made{static_cast<int32_t>(row), 0};
    for (int64_t back = 1; back <= p.relative; ++back) {
      made = back > step_ ? Choice{0, -1} : trail_[(step_ - back) * most_rows_ + made.parent];
      write_bearings(p, choices_in(row), p.relative - back, made.item, step_ ? now_->first_item[row] : 0);
    }
  }

  // Leaves each row's logits over its choices.
  void point() {
    for (int64_t row = 0; row < now_->count; ++row) take_bearings(row);
    const float* source = hidden_of(*now_, 0);
    int64_t source_stride = state_width_;
    const auto score_rows = [&](const KeyScorer& keys, auto finish) {
      keys.project().apply(queries_, source, source_stride, now_->count);
      for (int64_t row = 0; row < now_->count; ++row) {
        keys.score(logits_of_row(row), queries_ + row * keys.project().width(), choices_in(row));
        finish(row, logits_of_row(row), choices_of(row));
      }
    };
    for (int64_t glimpse = 0; glimpse < p.glimpses; ++glimpse) {
      score_rows(glimpse_, [&](int64_t row, float* scores, int64_t count) {
        pad_logits(scores, count);
        softmax_row(terms_, scores, count);
        add_glimpse(row, count);
      });
      source = glimpsed_, source_stride = hidden_width_;
    }
    score_rows(pointer_, [&](int64_t, float* scores, int64_t count) {
      for (int64_t i = 0; i < count; i += kLanes)
        store(scores + i, logits_of(load(scores + i), p.clip, p.temperature));
      pad_logits(scores, count);
    });
  }

  // The next query is the hidden state plus the weighted mean of the glimpse's keys.
  void add_glimpse(int64_t row, int64_t count) {
    constexpr int64_t kTile = 32;
    const int64_t hidden = p.hidden;
    const float* keys = glimpse_.keys_of(now_->instance[row]);
    float* glimpsed = glimpsed_ + row * hidden_width_;
    copy(glimpsed, hidden_of(*now_, row), hidden_width_);
    for (int64_t begin = 0; begin < count; begin += kTile) {
      const int32_t* list = now_->unvisited + row * slots_ + begin;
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
        extend(first + position / count, position % count, 0, base + top_.score_at(rank));
      }
    }
  }

  // Whether a finished sequence with this log-probability would rank before `result`. NaN counts as best.
  bool beats(float log_prob, int64_t result) const {
    return !(log_prob <= p.log_prob[result]) && p.log_prob[result] == p.log_prob[result];
  }

  // Moves an instance's worse results down, and returns the row that this frees.
  int64_t make_room(int64_t instance, float log_prob) {
    int64_t result = (instance + 1) * p.results - 1;
    for (; result > instance * p.results && beats(log_prob, result - 1); --result) {
      if (p.log_prob[result - 1] == -kInf) continue;
      p.log_prob[result] = p.log_prob[result - 1];
      __builtin_memcpy(p.indices + result * steps_, p.indices + (result - 1) * steps_,
                       steps_ * sizeof(int64_t));
    }
    return result;
  }

  void finish(Choice made, int64_t result, float log_prob) {
    int64_t* indices = p.indices + result * steps_;
    p.log_prob[result] = log_prob;
    for (int64_t step = step_; step < steps_; ++step) indices[step] = -1;
    for (int64_t step = step_; step >= 0; --step) {
      if (made.item < p.items) indices[step] = made.item;
      if (step > 0) made = trail_[(step - 1) * most_rows_ + made.parent];
    }
  }

  // Hypothesis `parent` goes on with its `choice`-th choice.
  void extend(int64_t parent, int64_t choice, int64_t sample, float log_prob) {
    const int64_t instance = now_->instance[parent], left = choices_of(parent) - 1;
    // Log-probabilities only fall, so a beam that is behind all the wanted results stays there.
    if (!p.uniforms && !beats(log_prob, (instance + 1) * p.results - 1)) return;
    const int32_t* unvisited = now_->unvisited + parent * slots_;
    const Choice made{static_cast<int32_t>(parent), unvisited[choice]};
    if (p.end_token ? made.item == p.items : left == 0) {
      return finish(made, p.uniforms ? sample : make_room(instance, log_prob), log_prob);
    }
    const int64_t row = next_->count++;
    trail_[step_ * most_rows_ + row] = made;
    next_->instance[row] = instance, next_->result[row] = sample, next_->log_prob[row] = log_prob;
    next_->first_item[row] = step_ ? now_->first_item[parent] : made.item;
    float* hidden = hidden_of(*next_, row);
    copy(hidden - p.input_size, p.inputs + (instance * p.items + made.item) * p.input_size, p.input_size);
    copy(hidden, hidden_of(*now_, parent), 2 * hidden_width_);
    int32_t* still_unvisited = next_->unvisited + row * slots_;
    if (p.group_size && (step_ + 1) % p.group_size == 0)
      return open_all(still_unvisited, instance, step_ + 1);
    __builtin_memcpy(still_unvisited, unvisited, choice * sizeof(int32_t));
    __builtin_memcpy(still_unvisited + choice, unvisited + choice + 1, (left - choice) * sizeof(int32_t));
  }

  const DecodeParams& p;
  const Network& net_;
  const int64_t most_rows_, slots_, steps_, hidden_width_, state_width_;
  Hypotheses first_, second_, *now_ = &first_, *next_ = &second_;
  Buffer<float> gates_, queries_, glimpsed_, logits_, terms_, bearings_;
  Buffer<Choice> trail_;  // [step, row]: how each hypothesis of the next step came about
  KeyScorer glimpse_, pointer_;
  TopK top_;
  int64_t step_ = 0;
};

}  // namespace

void decode(const DecodeParams& p, int threads) {
  const Network network(p);
  // Enough rows at a time to pay for reading the weights, and few enough for their keys to stay in cache.
  const int64_t rows_wanted = (p.items * p.hidden > 1 << 15 ? 1 : 2) * Linear::kTileRows;
  const int64_t rows_per_unit = p.uniforms ? 1 : p.width, results_per_unit = p.uniforms ? 1 : p.results;
  const int64_t units = p.batch * p.width / rows_per_unit;
  const int64_t units_at_a_time = smaller(units, divide_up(rows_wanted, rows_per_unit));
  const int64_t cycles = rows_per_unit * most_steps(p, p.items) * (p.hidden * (p.hidden + p.items) / 4 + 500);
  parallel_for(units, cycles, threads, [&](Range mine) {
    Decoder decoder(p, network, units_at_a_time * rows_per_unit);
    for (int64_t unit = mine.begin; unit < mine.end; unit += units_at_a_time) {
      decoder.run({unit * results_per_unit, smaller(mine.end, unit + units_at_a_time) * results_per_unit});
    }
  });
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
