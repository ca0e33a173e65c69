// Everything between a decoder's choice and its next matrix product: following the parent, the LSTM cell, the
// mask.
#include "cuda/access.cuh"

namespace ptr_fast::cuda {
namespace {

constexpr int kThreads = 128;

PTR_FAST_DEVICE float sigmoid(float x) { return fmaf(0.5f, tanh_of(0.5f * x), 0.5f); }

__global__ void __launch_bounds__(kThreads) advance_rows(const __grid_constant__ AdvanceParams p) {
  const int64_t row = blockIdx.x, instance = row / p.width, hidden = p.hidden;
  // An empty beam has -1 for both. It goes on as some other beam, and its score stays -inf.
  const int64_t parent = p.parent ? instance * p.width + larger<int64_t>(p.parent[row], 0) : row;
  const int64_t token = p.token ? larger<int64_t>(p.token[row], 0) : 0, length = p.lengths[instance];
  // An instance that has run out of items goes on choosing item 0, at no cost.
  const bool chose = p.token && p.step < length, goes_on = p.step + 1 < length;

  const float* from_item = p.item_gates + (instance * p.items + token) * 4 * hidden;
  const float* from_state = p.recurrent_gates + parent * p.recurrent_stride;
  for (int64_t h = threadIdx.x; h < hidden; h += kThreads) {
    const auto gate = [&](int which) {
      return (p.token ? from_item[which * hidden + h] : 0.0f) + from_state[which * hidden + h];
    };
    const float memory =
        sigmoid(gate(1)) * p.memory[parent * hidden + h] + sigmoid(gate(0)) * tanh_of(gate(2));
    const float revealed = sigmoid(gate(3)) * tanh_of(memory);
    p.new_memory[row * hidden + h] = memory;
    p.new_hidden[row * hidden + h] = goes_on ? revealed : 0.0f;
  }
  for (int64_t item = threadIdx.x; item < p.items; item += kThreads) {
    const int32_t step = chose && item == token ? p.step : p.chosen_at[parent * p.items + item];
    p.new_chosen_at[row * p.items + item] = step;
    p.open[row * p.items + item] = goes_on ? item < length && step == p.items : item == 0;
  }
}

}  // namespace

void advance(const AdvanceParams& p, const Stream& stream) {
  launch(stream, advance_rows, p.batch * p.width, kThreads, p);
}

}  // namespace ptr_fast::cuda
