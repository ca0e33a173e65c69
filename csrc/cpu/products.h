// Small products over rows that are reached by pointer: values, features and their gradients.
#pragma once

#include "cpu/score.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

// sums[r][c] += Σ_d factor(r, d) · vector(d, c), in registers.
template <int kRows, int kColumns, class Factor, class Vector>
PTR_FAST_INLINE void multiply_tile(Vec (&sums)[kRows][kColumns], int64_t depth, Factor factor,
                                   Vector vector) {
  for (int64_t d = 0; d < depth; ++d) {
    Vec columns[kColumns];
    for (int c = 0; c < kColumns; ++c) columns[c] = vector(d, c);
    for (int r = 0; r < kRows; ++r) {
      const Vec x = splat(factor(r, d));
      for (int c = 0; c < kColumns; ++c) sums[r][c] += x * columns[c];
    }
  }
}

// to[r][:] = start(r, :) + Σ_d factor(r, d) · row(d)[:], where `to` is padded. The products are summed first,
// so that a large start rounds them only once.
template <int kRows, class Start, class Factor, class Row>
PTR_FAST_INLINE void add_products(float* const (&to)[kRows], int64_t width, int64_t depth, Start start,
                                  Factor factor, Row row) {
  const auto columns = [&](int64_t first, auto lanes, auto& sums) PTR_FAST_LAMBDA {
    constexpr int kColumns = sizeof sums[0] / sizeof(Vec);
    multiply_tile(sums, depth, factor,
                  [&](int64_t d, int c) PTR_FAST_LAMBDA { return lanes.load(row(d) + first + c * kLanes); });
    for (int r = 0; r < kRows; ++r) {
      for (int c = 0; c < kColumns; ++c)
        store(to[r] + first + c * kLanes, start(r, first + c * kLanes, lanes) + sums[r][c]);
    }
  };
  constexpr int kWide = 8 / kRows;  // eight sums in flight hide the latency of a multiply-add
  int64_t done = 0;
  for (; done + kWide * kLanes <= width; done += kWide * kLanes) {
    Vec sums[kRows][kWide] = {};
    columns(done, WholeVector{}, sums);
  }
  if constexpr (kWide > 2) {
    for (; done + 2 * kLanes <= width; done += 2 * kLanes) {
      Vec sums[kRows][2] = {};
      columns(done, WholeVector{}, sums);
    }
  }
  for_vectors(done, width, [&](int64_t first, auto lanes) PTR_FAST_LAMBDA {
    Vec sums[kRows][1] = {};
    columns(first, lanes, sums);
  });
}

// to[:] += Σ_d factor(d) · row(d)[:]
template <class Factor, class Row>
PTR_FAST_INLINE void add_weighted_rows(float* to, int64_t width, int64_t depth, Factor factor, Row row) {
  add_products<1>(
      {to}, width, depth, [to](int, int64_t i, auto) PTR_FAST_LAMBDA { return load(to + i); },
      [&](int, int64_t d) PTR_FAST_LAMBDA { return factor(d); }, row);
}

// x is padded with zeros.
PTR_FAST_INLINE Quad dot_products(const float* x, const FourRows& rows, int64_t width) {
  Vec sums[kKeysAtOnce] = {}, more[kKeysAtOnce] = {};
  int64_t done = 0;
  for (; done + 2 * kLanes <= width; done += 2 * kLanes) {
    for (int k = 0; k < kKeysAtOnce; ++k) {
      sums[k] += load(x + done) * load(rows[k] + done);
      more[k] += load(x + done + kLanes) * load(rows[k] + done + kLanes);
    }
  }
  for_vectors(done, width, [&](int64_t i, auto lanes) PTR_FAST_LAMBDA {
    for (int k = 0; k < kKeysAtOnce; ++k) sums[k] += load(x + i) * lanes.load(rows[k] + i);
  });
  for (int k = 0; k < kKeysAtOnce; ++k) sums[k] += more[k];
  return sums_of(sums);
}

// to[:] += factor · x[:], where x is padded.
PTR_FAST_INLINE void add_scaled(float* to, float factor, const float* x, int64_t width) {
  for_vectors(0, width, [&](int64_t i, auto lanes) PTR_FAST_LAMBDA {
    lanes.store(to + i, lanes.load(to + i) + factor * load(x + i));
  });
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
