// One LSTM layer. Sequences are independent, so each thread takes a few at a time through all their steps,
// with no synchronisation. They go longest first, which makes those still running a prefix.
#include "cpu/entry_points.h"
#include "cpu/linear.h"
#include "cpu/lstm_cell.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {
namespace {

// Enough rows to pay for reading the weights, and few enough for their gates to stay in cache.
constexpr int64_t kGroupRows = 4 * Linear::kTileRows;

PTR_FAST_INLINE void prefetch(const float* from, int64_t count) {
  for (int64_t i = 0; i < count; i += 16) __builtin_prefetch(from + i);
}

// Sequences that go through their steps together, in one direction.
struct Group {
  struct Sequence {
    int64_t row, length;
    int64_t first_record;  // records are the real positions of all rows, end to end
  };

  int64_t running_at(int64_t step) const {
    int64_t running = count;
    while (running > 0 && sequences[running - 1].length <= step) --running;
    return running;
  }
  int64_t position(int64_t slot, int64_t step) const {
    return direction ? sequences[slot].length - 1 - step : step;
  }
  // Each is a row of the arrays that LstmParams lays out so.
  int64_t input(int64_t slot, int64_t step) const {
    return sequences[slot].row * p.steps + position(slot, step);
  }
  int64_t output(int64_t slot, int64_t step) const { return input(slot, step) * p.directions + direction; }
  int64_t state(int64_t slot) const { return direction * p.batch + sequences[slot].row; }
  int64_t record(int64_t slot, int64_t step) const {
    return (sequences[slot].first_record + position(slot, step)) * p.directions + direction;
  }

  const LstmParams& p;
  int64_t direction, count = 0;
  Sequence sequences[kGroupRows] = {};
};

// A row for each sequence of a group, with room for a Linear result. An odd number of cache lines between
// them keeps them in different sets.
class SlotRows {
 public:
  explicit SlotRows(int64_t width) : width(width), stride(round_up(width, Linear::kPanel) | 16) {
    data_.zeroed(kGroupRows * stride);
  }
  float* operator[](int64_t slot) const { return data_ + slot * stride; }

  // An absent state is zero.
  void read_state(const Group& group, const float* state) {
    fill(data_, group.count * stride, 0);
    for (int64_t slot = 0; state && slot < group.count; ++slot)
      copy((*this)[slot], state + group.state(slot) * width, width);
  }
  void write_state(const Group& group, float* state) const {
    for (int64_t slot = 0; slot < group.count; ++slot)
      copy(state + group.state(slot) * width, (*this)[slot], width);
  }

  const int64_t width, stride;

 private:
  Buffer<float> data_;
};

class Forward {
 public:
  struct Layers {
    void pack(const LstmParams& p, int64_t direction) {
      const int64_t first = direction * 4 * p.hidden;
      input.pack(p.weight + first * p.input_size, p.bias + first, 4, p.hidden, p.input_size);
      recurrent.pack(p.recurrent + first * p.hidden, nullptr, 4, p.hidden, p.hidden);
    }
    Linear input, recurrent;
  };

  Forward(const LstmParams& params, const Layers& layers)
      : p(params),
        layers_(layers),
        inputs_(p.input_size),
        hidden_(p.hidden),
        memory_(p.hidden),
        gates_(kGroupRows * layers.input.width()) {}

  void run(const Group& group) {
    hidden_.read_state(group, p.first_hidden), memory_.read_state(group, p.first_memory);
    for (int64_t step = 0; step < group.sequences[0].length;) {
      check_interruption();
      const int64_t end = multiply_inputs(group, step);
      for (float* gates = gates_; step < end; ++step) {
        const int64_t running = group.running_at(step);
        layers_.recurrent.add(gates, layers_.input.width(), hidden_[0], hidden_.stride, running);
        for (int64_t slot = 0; slot < running; ++slot, gates += layers_.input.width())
          advance(group, slot, step, gates);
      }
    }
    hidden_.write_state(group, p.last_hidden), memory_.write_state(group, p.last_memory);
    for (int64_t slot = 0; slot < group.count; ++slot) {
      const Group::Sequence& sequence = group.sequences[slot];
      for (int64_t t = sequence.length; t < p.steps; ++t)
        fill(p.out + ((sequence.row * p.steps + t) * p.directions + group.direction) * p.hidden, p.hidden, 0);
    }
  }

 private:
  // Starts the gates of as many steps as fit, so that a few sequences also read these weights seldom.
  // Returns the step after them.
  int64_t multiply_inputs(const Group& group, int64_t step) {
    int64_t rows = 0;
    for (int64_t running; (running = group.running_at(step)) > 0 && rows + running <= kGroupRows; ++step) {
      for (int64_t slot = 0; slot < running; ++slot)
        copy(inputs_[rows++], p.x + group.input(slot, step) * p.input_size, p.input_size);
    }
    layers_.input.apply(gates_, inputs_[0], inputs_.stride, rows);
    return step;
  }

  void advance(const Group& group, int64_t slot, int64_t step, float* gates) {
    const int64_t size = p.hidden;
    if (p.saved) prefetch(p.saved + group.record(slot, step) * 5 * size, 5 * size);
    prefetch(p.out + group.output(slot, step) * size, size);
    advance_lstm_cell(hidden_[slot], memory_[slot], gates, padded(size));
    copy(p.out + group.output(slot, step) * size, hidden_[slot], size);
    if (!p.saved) return;
    float* saved = p.saved + group.record(slot, step) * 5 * size;
    for (int gate = 0; gate < 4; ++gate) copy(saved + gate * size, gates + gate * padded(size), size);
    copy(saved + 4 * size, memory_[slot], size);
  }

  const LstmParams& p;
  const Layers& layers_;
  SlotRows inputs_, hidden_, memory_;
  Buffer<float> gates_;
};

class Backward {
 public:
  struct Layers {
    void pack(const LstmParams& p, int64_t direction) {
      recurrent.pack_transposed(p.recurrent + direction * 4 * p.hidden * p.hidden, p.hidden, 4 * p.hidden);
    }
    Linear recurrent;
  };

  Backward(const LstmParams& params, const Layers& layers)
      : p(params),
        layers_(layers),
        first_memory_(p.hidden),
        grad_hidden_(p.hidden),
        grad_memory_(p.hidden),
        grad_gates_(4 * p.hidden) {}

  void run(const Group& group) {
    first_memory_.read_state(group, p.first_memory);
    grad_hidden_.read_state(group, p.grad_last_hidden), grad_memory_.read_state(group, p.grad_last_memory);
    for (int64_t step = group.sequences[0].length - 1; step >= 0; --step) {
      check_interruption();
      const int64_t running = group.running_at(step);
      for (int64_t slot = 0; slot < running; ++slot) retreat(group, slot, step, running);
      layers_.recurrent.add(grad_hidden_[0], grad_hidden_.stride, grad_gates_[0], grad_gates_.stride,
                            running);
    }
    grad_hidden_.write_state(group, p.grad_first_hidden),
        grad_memory_.write_state(group, p.grad_first_memory);
  }

 private:
  // Turns the gradients of a step's results into those of its gates and of the memory before it.
  void retreat(const Group& group, int64_t slot, int64_t step, int64_t running) {
    const int64_t size = p.hidden, record = group.record(slot, step);
    const float* saved = p.saved + record * 5 * size;
    const float* before =
        step ? p.saved + (group.record(slot, step - 1) * 5 + 4) * size : first_memory_[slot];
    float *grad_hidden = grad_hidden_[slot], *grad_memory = grad_memory_[slot], *grad = grad_gates_[slot];
    if (p.grad_out) add_to(grad_hidden, p.grad_out + group.output(slot, step) * size, size);
    // The hidden state is made again here, for the step that read it.
    const bool last = step + 1 == group.sequences[slot].length;
    float* hidden = last ? nullptr : factors_of(group.record(slot, step + 1)) + p.input_size;
    // Records are too short and far apart for the processor to fetch them ahead by itself.
    const float* later = p.saved + group.record(smaller(slot + 2, running - 1), step) * 5 * size;
    float* grad_gates = p.grad_gates + record * 4 * size;
    for_vectors(0, size, [&](int64_t h, auto lanes) PTR_FAST_LAMBDA {
      prefetch(later + 5 * h, 5 * kLanes), prefetch(grad_gates + 4 * h, 4 * kLanes);
      const Vec i = lanes.load(saved + h), f = lanes.load(saved + size + h);
      const Vec g = lanes.load(saved + 2 * size + h), o = lanes.load(saved + 3 * size + h);
      const Vec squashed = tanh(lanes.load(saved + 4 * size + h)), to_squashed = load(grad_hidden + h) * o;
      const Vec to_memory = load(grad_memory + h) + to_squashed * (1.0f - squashed * squashed);
      lanes.store(grad + h, to_memory * g * (i * (1.0f - i)));
      lanes.store(grad + size + h, to_memory * lanes.load(before + h) * (f * (1.0f - f)));
      lanes.store(grad + 2 * size + h, to_memory * i * (1.0f - g * g));
      lanes.store(grad + 3 * size + h, to_squashed * squashed * (1.0f - o));
      store(grad_memory + h, to_memory * f), store(grad_hidden + h, Vec{});
      if (hidden) lanes.store(hidden + h, o * squashed);
    });
    copy(grad_gates, grad, 4 * size);

    float* factors = factors_of(record);
    copy(factors, p.x + group.input(slot, step) * p.input_size, p.input_size);
    factors[p.input_size + size] = 1;
    if (step > 0) return;
    p.first_hidden ? copy(factors + p.input_size, p.first_hidden + group.state(slot) * size, size)
                   : fill(factors + p.input_size, size, 0);
  }

  float* factors_of(int64_t record) const { return p.factors + record * (p.input_size + p.hidden + 1); }

  const LstmParams& p;
  const Layers& layers_;
  SlotRows first_memory_, grad_hidden_, grad_memory_, grad_gates_;
};

template <class Pass>
void run_groups(const LstmParams& p, int threads) {
  if (p.batch == 0) return;
  Buffer<int64_t> first_record(p.batch + 1);
  Buffer<uint64_t> order(p.batch);  // length · batch + row
  first_record[0] = 0;
  for (int64_t row = 0; row < p.batch; ++row) {
    const int64_t length = p.lengths ? p.lengths[row] : p.steps;
    first_record[row + 1] = first_record[row] + length, order[row] = length * p.batch + row;
  }
  sort_largest(order, p.batch, p.batch);

  const int directions = static_cast<int>(p.directions);
  const int64_t weights = 4 * p.hidden * (p.input_size + p.hidden);
  const PerPart<typename Pass::Layers> layers(directions);
  for_parts(directions, threads, [&](int d) { layers[d].pack(p, d); });

  // Directions go to different threads first: each then has more rows for one set of weights.
  const int shares = parts_for(p.batch, p.steps * weights / kLanes, divide_up(threads, directions));
  for_parts(directions * shares, threads, [&](int part) {
    Group group{p, part % directions};
    Pass pass(p, layers[part % directions]);
    // Rows are dealt in turn, which evens out the lengths.
    const int64_t first = part / directions, mine = divide_up(p.batch - first, shares);
    for (int64_t done = 0; done < mine; done += group.count) {
      group.count = divide_up(mine - done, divide_up(mine - done, kGroupRows));
      for (int64_t slot = 0; slot < group.count; ++slot) {
        const auto key = static_cast<int64_t>(order[first + (done + slot) * shares]);
        group.sequences[slot] = {key % p.batch, key / p.batch, first_record[key % p.batch]};
      }
      pass.run(group);
    }
  });
}

}  // namespace

void lstm(const LstmParams& p, int threads) { run_groups<Forward>(p, threads); }
void lstm_backward(const LstmParams& p, int threads) { run_groups<Backward>(p, threads); }

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
