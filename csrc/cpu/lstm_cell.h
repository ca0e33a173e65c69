// One step of an LSTM, after its products.
#pragma once

#include "cpu/simd/math.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

// `gates` is four padded rows of `width` in torch's order: input, forget, candidate, output. They are left
// activated. Short separate loops let the processor overlap the long chains of tanh.
inline void advance_lstm_cell(float* hidden, float* memory, float* gates, int64_t width) {
  float *input = gates, *forget = input + width, *candidate = forget + width, *output = candidate + width;
  for (int64_t h = 0; h < width; h += kLanes) {
    const Vec i = sigmoid(load(input + h)), f = sigmoid(load(forget + h)), g = tanh(load(candidate + h));
    store(memory + h, f * load(memory + h) + i * g);
    store(input + h, i), store(forget + h, f), store(candidate + h, g);
  }
  for (int64_t h = 0; h < width; h += kLanes) {
    const Vec o = sigmoid(load(output + h));
    store(hidden + h, o * tanh(load(memory + h)));
    store(output + h, o);
  }
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
