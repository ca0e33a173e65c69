// Runs every kernel on seeded ragged inputs, without Python.
//
//   driver write FILE   records what the baseline kernels give. The Python tests hold those to float64.
//   driver check FILE   compares every instruction set that this processor runs with the record.
//
// `check` also runs portable code with 16 lanes, which covers AVX-512's loop shapes on processors that lack
// it.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <deque>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "cpu/kernels.h"

using namespace ptr_fast;

namespace ptr_fast::cpu::portable16 {
extern const Kernels kernels;
}

namespace {

constexpr int kTrials = 300;

struct Result {
  std::string name;
  double tolerance;  // of the largest entry, or of 1
  std::vector<double> values;
};

float half_to_float(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float size = exponent == 31
                         ? (fraction ? NAN : INFINITY)
                         : std::ldexp(fraction + (exponent ? 1024 : 0), std::max(exponent, 1) - 25);
  return bits >> 15 ? -size : size;
}

// Makes one trial's operands from integers alone, so that every architecture gets the same bits.
class Trial {
 public:
  Trial(const cpu::Kernels& kernels, int seed) : run(kernels), seed_(seed), random_(seed) {
    dtype = seed % 4 < 2 ? DType::kFloat32 : seed % 4 == 2 ? DType::kBFloat16 : DType::kFloat16;
    grid = {2, {size(3), size(20)}, 0};
    grid.rows = grid.size[0] * grid.size[1];
  }

  int64_t below(int64_t limit) { return random_() % limit; }
  int64_t size(int64_t most) { return 1 + below(1 + below(most)); }

  // [the first `dims` of the grid, slots, units], contiguous, in memory of exactly that size.
  Operand blank(DType type, int dims, int64_t slots, int64_t units = 1) {
    int64_t count = slots * units;
    Operand operand{nullptr, type, {}, units, 1};
    for (int d = dims - 1; d >= 0; count *= grid.size[d--]) operand.grid_stride[d] = count;
    operand.data = memory_.emplace_back(count * size_of(type)).data();
    return operand;
  }

  // Magnitudes up to 2^scale, over four binary orders.
  Operand floats(DType type, int scale, int dims, int64_t slots, int64_t units = 1) {
    const Operand operand = blank(type, dims, slots, units);
    return filled(operand, [&] {
      const uint32_t bits = random_(), sign = bits >> 31, exponent = scale - 1 - (bits >> 29 & 3);
      if (type == DType::kFloat16) return sign << 15 | (exponent + 15) << 10 | (bits & 0x3ff);
      return (sign << 31 | (exponent + 127) << 23 | (bits & 0x7fffff)) >> (type == DType::kBFloat16 ? 16 : 0);
    });
  }
  Operand mask(int64_t slots) {
    return filled(blank(DType::kBool, 2, slots), [&] { return below(4) != 0; });
  }
  Operand indices(int dims, int64_t count, int64_t limit) {
    return filled(blank(DType::kInt64, dims, count), [&] { return below(limit + 1) - 1; });
  }
  Operand uniforms(int dims, int64_t count) {
    return filled(blank(DType::kFloat64, dims, count), [&] {
      const double value = below(1 << 30) * 0x1p-30;
      uint64_t bits;
      std::memcpy(&bits, &value, sizeof bits);
      return bits;
    });
  }

  Operand result(const char* name, DType type, int dims, int64_t slots, int64_t units = 1) {
    const Operand operand = blank(type, dims, slots, units);
    wanted_.push_back({name, type, &memory_.back()});
    return operand;
  }

  // For the kernels that take contiguous float32 alone.
  float* array(int scale, int64_t count) {
    return static_cast<float*>(floats(DType::kFloat32, scale, 0, count).data);
  }
  float* result_array(const char* name, int64_t count) {
    return static_cast<float*>(result(name, DType::kFloat32, 0, count).data);
  }

  void collect(std::vector<Result>& results, double tolerance) const {
    for (const auto& [name, type, bytes] : wanted_) {
      const double allowed = type == DType::kInt64 ? 0 : type == DType::kFloat32 ? tolerance : 0.01;
      Result& result =
          results.emplace_back(Result{name + std::string(" in trial ") + std::to_string(seed_), allowed, {}});
      for (size_t i = 0; i < bytes->size(); i += size_of(type)) {
        int64_t bits = 0;
        std::memcpy(&bits, bytes->data() + i, size_of(type));
        const uint32_t wide = static_cast<uint32_t>(bits) << (type == DType::kBFloat16 ? 16 : 0);
        float single;
        std::memcpy(&single, &wide, sizeof single);
        result.values.push_back(type == DType::kInt64     ? bits
                                : type == DType::kFloat16 ? half_to_float(bits)
                                                          : single);
      }
    }
  }

  const cpu::Kernels& run;
  DType dtype;
  Grid grid;

 private:
  template <class Bits>
  Operand filled(Operand operand, Bits next) {
    for (size_t i = 0; i < memory_.back().size(); i += size_of(operand.dtype)) {
      const uint64_t bits = next();
      std::memcpy(memory_.back().data() + i, &bits, size_of(operand.dtype));
    }
    return operand;
  }

  struct Wanted {
    const char* name;
    DType type;
    const std::vector<char>* bytes;
  };
  int seed_;
  std::mt19937 random_;
  std::deque<std::vector<char>> memory_;
  std::vector<Wanted> wanted_;
};

constexpr DType kFloat = DType::kFloat32;

void attend(Trial& t) {
  AttendParams p{};
  p.mode = static_cast<AttendMode>(t.below(4));
  p.grid = t.grid, p.group_rows = p.steps = t.grid.size[1];
  p.slots = p.keys = t.size(70), p.hidden = t.size(140), p.v_count = p.feature_weight_count = 1;
  p.temperature = 1.25f, p.clip = t.below(2) * 2.0f;
  constexpr int kScales[] = {-8, 0, 1, 4, 6};  // every form of the kernel
  const int scale = kScales[t.below(5)];
  p.query = t.floats(t.dtype, scale, 2, p.hidden);
  p.key = t.floats(t.dtype, scale, 1, p.keys, p.hidden);
  p.v = t.floats(t.dtype, -2, 0, p.hidden);
  if (t.below(3) == 0) p.slots = t.size(12), p.candidates = t.indices(2, p.slots, p.keys);
  if (t.below(3) == 0) {
    p.feature_count = t.size(12);
    p.features = t.floats(t.dtype, std::max(scale, 0), 2, p.slots, p.feature_count);
    p.feature_weight = t.floats(t.dtype, 0, 0, p.feature_count, p.hidden);
    p.grad_features = t.result("grad_features", kFloat, 2, p.slots, p.feature_count);
    p.grad_feature_weight = t.result("grad_feature_weight", kFloat, 0, p.feature_count, p.hidden);
  } else if (t.below(3) == 0) {
    p.key_exp = t.blank(kFloat, 1, p.keys, p.hidden), p.key_peak = t.blank(kFloat, 1, p.keys);
    t.run.prepare_keys(
        {{1, {t.grid.size[0]}, t.grid.size[0]}, p.keys, p.hidden, p.key, p.key_exp, p.key_peak}, 2);
  }
  int64_t out_size = p.slots;
  if (p.mode != AttendMode::kScores) {
    p.mask = t.mask(p.slots), p.bias = t.floats(t.dtype, 0, 2, p.slots);
    p.grad_bias = t.result("grad_bias", kFloat, 2, p.slots);
  }
  if (p.mode == AttendMode::kAttention) {
    out_size = p.value_size = t.size(150);
    p.value = t.floats(t.dtype, 0, 1, p.keys, p.value_size);
    p.weights = t.result("weights", t.dtype, 2, p.slots), p.grad_weights = t.floats(t.dtype, 0, 2, p.slots);
    p.grad_value = t.result("grad_value", kFloat, 1, p.keys, p.value_size);
    if (t.below(2)) p.dropout_p = 0.25f, p.seed = t.indices(0, 1, 1000);
  } else if (p.mode == AttendMode::kCrossEntropy) {
    out_size = 1, p.target = t.indices(2, 1, p.slots), p.taken_at = t.indices(1, p.keys, 3 * p.steps);
  }
  p.out = t.result("attend", t.dtype, 2, out_size), p.grad_out = t.floats(t.dtype, 0, 2, out_size);
  p.grad_query = t.result("grad_query", kFloat, 2, p.hidden);
  p.grad_key = t.result("grad_key", kFloat, 1, p.keys, p.hidden);
  p.grad_v = t.result("grad_v", kFloat, 0, p.hidden);
  t.run.attend(p, 2);
  t.run.attend_backward(p, 2);
}

void softmax_and_sample(Trial& t) {
  SoftmaxParams p{};
  p.grid = t.grid, p.slots = t.size(300), p.log = t.below(2);
  p.x = t.floats(t.dtype, 3, 2, p.slots), p.mask = t.mask(p.slots);
  p.out = t.result("softmax", kFloat, 2, p.slots), p.grad_out = t.floats(t.dtype, 0, 2, p.slots);
  p.grad_x = t.result("softmax_backward", t.dtype, 2, p.slots);
  t.run.softmax(p, 2);
  t.run.softmax_backward(p, 2);
  t.run.sample({t.grid, p.slots, p.x, p.mask, t.uniforms(2, 1), t.result("sample", DType::kInt64, 2, 1),
                t.result("sample's log_prob", kFloat, 2, 1)},
               2);
}

void beam_step(Trial& t) {
  const int64_t beams = t.size(8), tokens = t.size(700), width = t.size(200);
  t.run.beam_step({t.grid, beams, tokens, width, t.floats(t.dtype, 0, 2, beams),
                   t.floats(t.dtype, 2, 2, beams, tokens), t.result("beam_step", t.dtype, 2, width),
                   t.result("parent", DType::kInt64, 2, width), t.result("token", DType::kInt64, 2, width)},
                  2);
}

void decode(Trial& t) {
  const auto floats = [&](int scale, int64_t count) {
    return static_cast<float*>(t.floats(kFloat, scale, 0, count).data);
  };
  DecodeParams p{};
  p.batch = t.size(4), p.items = t.size(20), p.input_size = t.size(4), p.hidden = 4 + t.size(50);
  p.glimpses = t.below(3), p.width = t.size(5), p.clip = 10, p.temperature = 1;
  p.end_token = t.below(2), p.group_size = p.end_token ? t.below(4) : 0, p.groups_per_item = 1;
  p.relative = t.below(3), p.point_size = t.size(3), p.points = floats(0, p.batch * p.items * p.point_size);
  const int64_t steps = p.group_size ? (p.items >= p.group_size) * p.items * p.group_size : p.items;
  p.results = p.width;
  p.inputs = floats(0, p.batch * p.items * p.input_size), p.first_input = floats(0, p.input_size);
  p.summary = floats(0, p.batch * p.hidden), p.cell_bias = floats(0, 4 * p.hidden);
  p.cell_weight = floats(-1, 4 * p.hidden * (p.input_size + p.hidden));
  for (DecoderAttention* layer : {&p.glimpse, &p.pointer}) {
    *layer = {floats(-1, p.hidden * p.hidden), floats(0, p.hidden), floats(-2, p.hidden),
              floats(1, p.batch * (p.items + 1) * p.hidden),
              floats(-1, (p.relative + 1) * (p.point_size + 1) * p.hidden)};
  }
  if (t.below(2)) p.uniforms = static_cast<double*>(t.uniforms(0, (steps + 1) * p.batch * p.width).data);
  p.indices = static_cast<int64_t*>(t.result("decode", DType::kInt64, 0, p.batch * p.width * steps).data);
  p.log_prob = static_cast<float*>(t.result("decode's log_prob", kFloat, 0, p.batch * p.width).data);
  t.run.decode(p, 2);
}

void coverage(Trial& t) {
  const auto result = [&](int64_t count) { return t.result_array("coverage", count); };
  CoverageParams p{};
  p.batch = t.size(4), p.steps = t.size(6), p.keys = t.size(40), p.hidden = 16 * t.size(3);
  std::vector<int64_t> lengths(p.batch);
  for (int64_t& length : lengths) length = t.below(p.keys + 1);
  p.query = t.array(0, p.batch * p.steps * p.hidden), p.key = t.array(1, p.batch * p.keys * p.hidden);
  p.v = t.array(-1, p.hidden), p.weight = t.array(0, p.hidden), p.lengths = lengths.data();
  p.log_weights = result(p.batch * p.steps * p.keys);
  t.run.coverage(p, 2);
  p.grad_log_weights = t.array(0, p.batch * p.steps * p.keys);
  p.grad_query = result(p.batch * p.steps * p.hidden), p.grad_key = result(p.batch * p.keys * p.hidden);
  p.grad_v_and_weight = result(p.batch * 2 * p.hidden);
  t.run.coverage(p, 2);
}

void lstm(Trial& t) {
  const auto floats = [&](int scale, int64_t count) {
    return static_cast<float*>(t.floats(kFloat, scale, 0, count).data);
  };
  const auto result = [&](const char* name, int64_t count) {
    return static_cast<float*>(t.result(name, kFloat, 0, count).data);
  };
  LstmParams p{};
  p.batch = t.size(40), p.steps = t.size(6), p.input_size = t.size(20), p.hidden = t.size(60);
  p.directions = 1 + t.below(2);
  int64_t records = p.batch * p.steps * p.directions;
  const int64_t outputs = records * p.hidden, state = p.directions * p.batch * p.hidden;
  const int64_t gates = p.directions * 4 * p.hidden;
  if (t.below(2)) {
    auto* lengths = static_cast<int64_t*>(t.indices(0, p.batch, p.steps).data);
    p.lengths = lengths, records = 0;
    for (int64_t row = 0; row < p.batch; ++row) records += ++lengths[row] * p.directions;
  }
  p.x = floats(0, p.batch * p.steps * p.input_size), p.bias = floats(0, gates);
  p.weight = floats(-1, gates * p.input_size), p.recurrent = floats(-1, gates * p.hidden);
  if (t.below(2)) p.first_hidden = floats(0, state), p.first_memory = floats(0, state);
  p.out = result("lstm", outputs), p.saved = result("lstm's saved", records * 5 * p.hidden);
  p.last_hidden = result("last_hidden", state), p.last_memory = result("last_memory", state);
  p.grad_out = floats(0, outputs), p.grad_last_hidden = floats(0, state),
  p.grad_last_memory = floats(0, state);
  p.grad_first_hidden = result("grad_first_hidden", state),
  p.grad_first_memory = result("grad_first_memory", state);
  p.grad_gates = result("grad_gates", records * 4 * p.hidden);
  p.factors = result("factors", records * (p.input_size + p.hidden + 1));
  t.run.lstm(p, 3);
  t.run.lstm_backward(p, 3);
}

void vocabulary(Trial& t) {
  const int64_t rows = t.size(220), words = t.size(250), width = 32 * t.size(2),
                stride = (words + 31) / 32 * 32;
  const float *x = t.array(0, rows * width), *table = t.array(-1, stride * width),
              *log_gate = t.array(0, rows);
  std::vector<int64_t> target(rows);
  for (int64_t& word : target) word = t.below(words);
  const auto result = [&](int64_t count) { return t.result_array("vocabulary", count); };
  t.run.mixture_loss({rows, words, width, x, table, target.data(), log_gate, t.array(2, rows), result(rows),
                      result(rows), result(rows * width), result(words * width)},
                     2);
  t.run.word_log_probs({rows, words, width, stride, x, table, log_gate, result(rows * stride)}, 2);
}

std::vector<Result> run_all(const cpu::Kernels& kernels) {
  std::vector<Result> results;
  for (const auto op : {attend, softmax_and_sample, beam_step, decode, coverage, lstm, vocabulary}) {
    for (int seed = 0; seed < kTrials; ++seed) {
      Trial trial(kernels, seed);
      op(trial);
      trial.collect(results, 2e-5);
    }
  }
  return results;
}

bool agrees(const Result& result, std::istream& record) {
  std::vector<double> expected(result.values.size());
  if (!record.read(reinterpret_cast<char*>(expected.data()), expected.size() * sizeof(double))) return false;
  double scale = 1;
  for (const double value : expected) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  return std::equal(expected.begin(), expected.end(), result.values.begin(), [&](double a, double b) {
    return a == b || std::abs(a - b) <= result.tolerance * scale;
  });
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) return std::puts("usage: driver write|check FILE"), 2;
  std::vector<const cpu::Kernels*> tables;
  for (auto* const* kernels = cpu::supported_kernels(); *kernels; ++kernels) tables.push_back(*kernels);
  if (std::string(arguments[1]) == "write") {
    std::ofstream record(arguments[2], std::ios::binary);
    for (const Result& result : run_all(*tables.back())) {
      record.write(reinterpret_cast<const char*>(result.values.data()),
                   result.values.size() * sizeof(double));
    }
    return !record.flush();
  }
  tables.push_back(&cpu::portable16::kernels);
  int all_failed = 0;
  for (const cpu::Kernels* kernels : tables) {
    std::ifstream record(arguments[2], std::ios::binary);
    int passed = 0, failed = 0;
    for (const Result& result : run_all(*kernels)) {
      const bool same = agrees(result, record);
      ++(same ? passed : failed);
      if (!same) std::printf("%s differs: %s\n", kernels->name, result.name.c_str());
    }
    std::printf("%s: %d passed, %d failed\n", kernels->name, passed, failed);
    all_failed += failed;
  }
  return all_failed > 0;
}
