// A dense layer for the few rows of a decoding step, where a BLAS call would spend its time packing the
// weights.
#pragma once

#include "cpu/products.h"
#include "cpu/threads.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

class Linear {
 public:
  static constexpr int kPanel = 2 * kLanes;

  // `weight` is [blocks · outputs, inputs]. Each block of results starts on a whole vector, and is padded
  // with zeros.
  Linear(const float* weight, const float* bias, int64_t blocks, int64_t outputs, int64_t inputs)
      : inputs_(inputs), width_(round_up(blocks * padded(outputs), kPanel)) {
    packed_.zeroed(width_ * inputs + 1);
    bias_.zeroed(width_ + 1);
    for (int64_t o = 0; o < blocks * outputs; ++o) {
      const int64_t column = o / outputs * padded(outputs) + o % outputs;
      float* to = packed_ + column / kPanel * kPanel * inputs + column % kPanel;
      for (int64_t i = 0; i < inputs; ++i) to[i * kPanel] = weight[o * inputs + i];
      bias_[column] = bias[o];
    }
  }

  int64_t width() const { return width_; }

  // out [rows, width()] = in [rows, inputs] · weightᵀ + bias. A row's result does not depend on the other
  // rows.
  void apply(float* out, const float* in, int64_t in_stride, int64_t rows) const {
    if (rows == 1) return panels<1, 4>(out, in, in_stride, rows);
    if (rows == 2) return panels<2, 2>(out, in, in_stride, rows);
    panels<kTileRows, 1>(out, in, in_stride, rows);
  }

  static constexpr int kTileRows = 6;

 private:
  // A panel of weights stays in the first-level cache while every row passes by.
  template <int kRows, int kPanels>
  void panels(float* out, const float* in, int64_t in_stride, int64_t rows) const {
    int64_t column = 0;
    for (; column + kPanels * kPanel <= width_; column += kPanels * kPanel) {
      tiles<kRows, kPanels>(out, in, in_stride, rows, column);
    }
    for (; column < width_; column += kPanel) tiles<kRows, 1>(out, in, in_stride, rows, column);
  }

  template <int kRows, int kPanels>
  void tiles(float* out, const float* in, int64_t in_stride, int64_t rows, int64_t column) const {
    const float* weights = packed_ + column * inputs_;
    const int64_t inputs = inputs_, width = width_;
    for (; rows >= kRows; rows -= kRows, in += kRows * in_stride, out += kRows * width) {
      Vec sums[kRows][2 * kPanels];
      for (int r = 0; r < kRows; ++r) {
        for (int c = 0; c < 2 * kPanels; ++c) sums[r][c] = load(bias_ + column + c * kLanes);
      }
      multiply_tile(
          sums, inputs, [&](int r, int64_t i) PTR_FAST_LAMBDA { return in[r * in_stride + i]; },
          [&](int64_t i, int c)
              PTR_FAST_LAMBDA { return load(weights + (c / 2 * inputs + i) * kPanel + c % 2 * kLanes); });
      for (int r = 0; r < kRows; ++r) {
        for (int c = 0; c < 2 * kPanels; ++c) store(out + r * width + column + c * kLanes, sums[r][c]);
      }
    }
    if constexpr (kRows > 1) {
      if (rows > 0) tiles<kRows - 1, kPanels>(out, in, in_stride, rows, column);
    }
  }

  int64_t inputs_, width_;
  Buffer<float> packed_, bias_;
};

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
