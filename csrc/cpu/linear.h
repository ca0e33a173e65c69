// A dense layer for the few rows of a recurrent step, where a BLAS call would spend its time packing the
// weights.
#pragma once

#include "cpu/products.h"
#include "cpu/threads.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

class Linear {
 public:
  static constexpr int kPanel = 2 * kLanes;
  static constexpr int kTileRows = 6;

  Linear() = default;
  Linear(const float* weight, const float* bias, int64_t blocks, int64_t outputs, int64_t inputs) {
    pack(weight, bias, blocks, outputs, inputs);
  }

  // `weight` is [blocks · outputs, inputs]; `bias` may be absent. Each block of results starts on a whole
  // vector, and is padded with zeros.
  void pack(const float* weight, const float* bias, int64_t blocks, int64_t outputs, int64_t inputs) {
    reset(blocks, outputs, inputs);
    for (int64_t block = 0; block < blocks; ++block, weight += outputs * inputs) {
      if (bias) copy(bias_ + block * padded(outputs), bias + block * outputs, outputs);
      for (int64_t o = 0; o < outputs;) {
        const int64_t column = block * padded(outputs) + o;
        float* to = packed_ + column / kPanel * kPanel * inputs + column % kPanel;
        const float* from = weight + o * inputs;
        o += o + 4 <= outputs ? pack_columns<4>(to, from, inputs) : pack_columns<1>(to, from, inputs);
      }
    }
  }

  // `weight` is [inputs, outputs].
  void pack_transposed(const float* weight, int64_t outputs, int64_t inputs) {
    reset(1, outputs, inputs);
    for (int64_t column = 0; column < outputs; column += kPanel) {
      const int64_t count = smaller<int64_t>(kPanel, outputs - column);
      for (int64_t i = 0; i < inputs; ++i)
        copy(packed_ + column * inputs + i * kPanel, weight + i * outputs + column, count);
    }
  }

  int64_t width() const { return width_; }

  // out [rows, width()] = in [rows, inputs] · weightᵀ + bias. A row's result does not depend on the other
  // rows.
  void apply(float* out, const float* in, int64_t in_stride, int64_t rows) const {
    multiply({out, width_, bias_, 0, in, in_stride, rows});
  }

  // The same, but added to what `out` holds in place of the bias.
  void add(float* out, int64_t out_stride, const float* in, int64_t in_stride, int64_t rows) const {
    multiply({out, out_stride, out, out_stride, in, in_stride, rows});
  }

 private:
  struct Rows {
    float* out;
    int64_t out_stride;
    const float* start;
    int64_t start_stride;
    const float* in;
    int64_t in_stride, count;
  };

  void reset(int64_t blocks, int64_t outputs, int64_t inputs) {
    inputs_ = inputs, width_ = round_up(blocks * padded(outputs), kPanel);
    width_ == blocks* outputs ? packed_.reserve(width_ * inputs + 1) : packed_.zeroed(width_ * inputs + 1);
    bias_.zeroed(width_ + 1);
  }

  template <int kColumns>
  static int pack_columns(float* to, const float* from, int64_t inputs) {
    int64_t i = 0;
    if constexpr (kColumns == 4) {
      for (; i + 4 <= inputs; i += 4) {
        Quad rows[4];
        for (int r = 0; r < 4; ++r) rows[r] = load_as<Quad>(from + r * inputs + i);
        transpose(rows);
        for (int r = 0; r < 4; ++r) __builtin_memcpy(to + (i + r) * kPanel, &rows[r], sizeof(Quad));
      }
    }
    for (; i < inputs; ++i) {
      for (int c = 0; c < kColumns; ++c) to[i * kPanel + c] = from[c * inputs + i];
    }
    return kColumns;
  }

  void multiply(const Rows& rows) const {
    if (rows.count == 1) return panels<1, 4>(rows);
    if (rows.count == 2) return panels<2, 2>(rows);
    panels<kTileRows, 1>(rows);
  }

  // A panel of weights stays in the first-level cache while every row passes by.
  template <int kRows, int kPanels>
  void panels(const Rows& rows) const {
    int64_t column = 0;
    for (; column + kPanels * kPanel <= width_; column += kPanels * kPanel)
      tiles<kRows, kPanels>(rows, 0, column);
    for (; column < width_; column += kPanel) tiles<kRows, 1>(rows, 0, column);
  }

  template <int kRows, int kPanels>
  void tiles(const Rows& rows, int64_t row, int64_t column) const {
    // Fewer than four rows leave the multipliers waiting, so 8 go as 4 + 4 rather than 6 + 2.
    const auto fits = [](int64_t left) {
      return left == kRows || (left > kRows && (kRows <= 4 || left - kRows >= 4));
    };
    for (; fits(rows.count - row); row += kRows) tile<kRows, kPanels>(rows, row, column);
    if constexpr (kRows > 1) {
      if (row < rows.count) tiles<kRows - 1, kPanels>(rows, row, column);
    }
  }

  template <int kRows, int kPanels>
  PTR_FAST_INLINE void tile(const Rows& rows, int64_t row, int64_t column) const {
    const int64_t inputs = inputs_, in_stride = rows.in_stride;
    const float *weights = packed_ + column * inputs, *in = rows.in + row * in_stride;
    const float* start = rows.start + row * rows.start_stride + column;
    float* out = rows.out + row * rows.out_stride + column;
    Vec sums[kRows][2 * kPanels];
    for (int r = 0; r < kRows; ++r) {
      for (int c = 0; c < 2 * kPanels; ++c) sums[r][c] = load(start + r * rows.start_stride + c * kLanes);
    }
    multiply_tile(
        sums, inputs, [&](int r, int64_t i) PTR_FAST_LAMBDA { return in[r * in_stride + i]; },
        [&](int64_t i, int c)
            PTR_FAST_LAMBDA { return load(weights + (c / 2 * inputs + i) * kPanel + c % 2 * kLanes); });
    for (int r = 0; r < kRows; ++r) {
      for (int c = 0; c < 2 * kPanels; ++c) store(out + r * rows.out_stride + c * kLanes, sums[r][c]);
    }
  }

  int64_t inputs_ = 0, width_ = 0;
  Buffer<float> packed_, bias_;
};

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
