// One parameter struct per op. Python has checked shapes and dtypes and allocated every output.
// In the comments, [rows] stands for the grid; [rows, slots, units] names the strides an operand uses.
#pragma once

#include "core/operand.h"

namespace ptr_fast {

// What becomes of the scores v · tanh(q + k). The values match ptr_fast.ops.attend_spec.
enum class AttendMode : int32_t { kScores, kLogProbs, kAttention, kCrossEntropy };

// The grid is ordered so that `group_rows` consecutive rows share their keys, values, v and feature_weight.
// Queries (T) are its last dimension: row r is step r % steps.
struct AttendParams {
  AttendMode mode;
  Grid grid;
  int64_t group_rows, steps;
  int64_t keys;   // S
  int64_t slots;  // K with candidates, else S
  int64_t hidden, value_size, feature_count;
  int64_t v_count, feature_weight_count;  // how many heads each of the two has
  float clip;                             // 0 for none
  float temperature, dropout_p;
  bool products;  // on the CPU only: the scores are v · (q ∘ k), without features

  Operand query;           // [rows, hidden]
  Operand key;             // [rows, keys, hidden]
  Operand v;               // [rows, hidden]
  Operand features;        // [rows, slots, feature_count]
  Operand feature_weight;  // [rows, feature_count, hidden]
  Operand bias;            // [rows, slots]
  Operand value;           // [rows, keys, value_size]
  Operand candidates;      // [rows, slots]: a key, or -1
  Operand mask;            // [rows, slots]
  Operand target;          // [rows]: a slot, or negative
  Operand taken_at;        // [rows, keys]: a key is masked in the steps after this one
  Operand seed;            // one int64, with dropout
  Operand key_exp;         // [rows, keys, hidden] and [rows, keys]: what prepare_keys made of key
  Operand key_peak;

  Operand out;      // [rows, slots], the context [rows, value_size] or the loss [rows]
  Operand weights;  // [rows, slots], after dropout
  // [rows, slots] float32, before clipping and -inf where masked. Forward fills it if present; backward then
  // reads it in place of mask and taken_at, and need not score again.
  Operand scores;

  // Backward only; those that nobody wants are absent. All results are float32 with contiguous units.
  Operand grad_out, grad_weights;
  Operand grad_query, grad_features, grad_bias;  // never broadcast
  Operand grad_key, grad_value;                  // one [keys, units] block per group
  Operand grad_v, grad_feature_weight;           // contiguous, in the shapes of v and feature_weight
  // Whether they hold sums to go on with, rather than garbage. The two may be one buffer; the keys then start
  // it.
  bool add_to_grad_key, add_to_grad_value;
};

// key_exp = e^{2·key} and key_peak = max |key| over the units, or inf if one is not finite. Both are float32.
struct PrepareKeysParams {
  Grid grid;
  int64_t keys, hidden;
  Operand key, key_exp, key_peak;
};

// Forward reads x and mask and writes out. Backward reads out and grad_out and writes grad_x. All are [rows,
// slots].
struct SoftmaxParams {
  Grid grid;
  int64_t slots;
  bool log;
  Operand x, mask, out, grad_out, grad_x;
  Operand unrounded;  // float32, with the strides of out. Forward writes it as well, if present.
};

struct SampleParams {
  Grid grid;
  int64_t slots;
  Operand logits, mask;     // [rows, slots]
  Operand uniform;          // [rows] float64 in [0, 1)
  Operand index, log_prob;  // [rows]
};

// The grid is the batch.
struct BeamStepParams {
  Grid grid;
  int64_t beams, tokens, width;
  Operand scores;                     // [rows, beams]
  Operand log_probs;                  // [rows, beams, tokens]
  Operand new_scores, parent, token;  // [rows, width], contiguous
};

// One LSTM layer, whose second direction runs in reverse. Everything is contiguous float32. A record is a
// position within its row's length; they are numbered row after row.
struct LstmParams {
  int64_t batch, steps, input_size, hidden, directions;
  const float* x;                            // [batch, steps, input_size]
  const float* weight;                       // [directions, 4·hidden, input_size], gates in torch's order
  const float* recurrent;                    // [directions, 4·hidden, hidden]
  const float* bias;                         // [directions, 4·hidden]
  const int64_t* lengths;                    // [batch], each in [0, steps]; absent when all are full
  const float *first_hidden, *first_memory;  // [directions, batch, hidden]; absent for zeros
  float *last_hidden, *last_memory;
  float* out;    // [batch, steps, directions, hidden]
  float* saved;  // [records, directions, 5·hidden]: gates and memory. Forward fills it if present.

  // Backward only.
  const float *grad_out, *grad_last_hidden, *grad_last_memory;  // absent for zeros
  float *grad_first_hidden, *grad_first_memory;
  float* grad_gates;  // [records, directions, 4·hidden]
  float* factors;  // [records, directions, input_size + hidden + 1]: what multiplied the weights and the bias
};

// Every step of attention with coverage. Everything is contiguous float32, and hidden is a multiple of 16.
struct CoverageParams {
  int64_t batch, steps, keys, hidden;
  const float* query;             // [batch, steps, hidden]
  const float* key;               // [batch, keys, hidden]
  const float *v, *weight;        // [hidden]
  const int64_t* lengths;         // [batch], each in [0, keys]
  float* log_weights;             // [batch, steps, keys]
  const float* grad_log_weights;  // absent in the forward pass
  float *grad_query, *grad_key;
  float* grad_v_and_weight;  // [batch, 2, hidden]
};

// log(gate · softmax(x · tableᵀ)[target] + other). Everything is contiguous, and width is a multiple of 32.
struct MixtureParams {
  int64_t rows, words, width;
  const float *x, *table;             // [rows, width] and [words, width]
  const int64_t* target;              // [rows], each in [0, words)
  const float *log_gate, *log_other;  // [rows]
  float *log_mixture, *share;         // [rows]; share is the softmax's part of the mixture
  float *grad_x, *grad_table;         // of minus the sum of log_mixture, or absent; grad_table is added to
};

// log_softmax(x · tableᵀ) + log_gate, then -inf to the end of the row. Everything is contiguous.
struct WordParams {
  static constexpr int64_t kPanelWords = 32;
  int64_t rows, words, width;
  int64_t out_stride;     // at least `words`, rounded up to whole panels
  const float* x;         // [rows, width]
  const float* panels;    // the table as [panels, width, kPanelWords]
  const float* log_gate;  // [rows]
  float* out;             // [rows, out_stride]
};

// One attention layer of the decoder. Everything is contiguous float32.
struct DecoderAttention {
  const float* weight;          // [hidden, hidden], applied to the query
  const float* bias;            // [hidden]
  const float* v;               // [hidden]
  const float* keys;            // [batch, slots, hidden]
  const float* feature_weight;  // [relative · (point_size + 1), hidden]
};

// A pointer network's whole decoding loop: LSTM cell, glimpses, pointer. It chooses among slots: the items,
// and then the end token if there is one. The rules and the bearings are those of ptr_fast.ops.decode_rules.
struct DecodeParams {
  int64_t batch, items, input_size, hidden, glimpses;
  int64_t width;    // beams, or samples when there are uniforms
  int64_t results;  // how many of them are wanted
  bool end_token;
  int64_t group_size, groups_per_item;
  int64_t relative, point_size;
  float clip, temperature;
  const float* points;       // [batch, items, point_size], if relative
  const float* inputs;       // [batch, items, input_size]: what the cell reads after choosing an item
  const float* first_input;  // [input_size]
  const float* summary;      // [batch, hidden]: the cell's first hidden state and memory
  const float* cell_weight;  // [4·hidden, input_size + hidden], gates in torch's order
  const float* cell_bias;    // [4·hidden]
  DecoderAttention glimpse, pointer;
  const int64_t* lengths;  // [batch], each in [0, items]; absent when all are full
  const double* uniforms;  // [most steps + end_token, batch, width]
  int64_t* indices;        // [batch, results, most steps], -1 past the end
  float* log_prob;         // [batch, results], -inf where the beam found no more sequences
};

// For benchmarks: evaluates one function `count` times, shared among the threads.
struct PeakParams {
  enum Function : int32_t { kDivision, kExp, kTanh } function;
  int64_t count;
};

}  // namespace ptr_fast
