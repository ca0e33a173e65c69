// The gradients that many rows add to. No two threads write one address, and every sum has a fixed order.
#pragma once

#include "cpu/attend_schedule.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

// One thread's share of the gradient of the keys or of the values. The thread that has a group's first row
// adds straight into the result. Any other one starts inside that group, and hands its sum over at the end.
class GroupGradient {
 public:
  void open(const Schedule& schedule, const Operand& result, int64_t units, bool add, Range stretch,
            int threads) {
    if (!result.data) return;
    const AttendParams& p = schedule.params;
    size_ = p.keys * units, threads_ = threads;
    total_ = floats_at(result, offset_of(result, p.grid, coordinates_of(p.grid, stretch.begin)));
    const bool owned = stretch.begin % p.group_rows == 0;
    if (!owned) owed_to_ = total_, total_ = owed_.reserve(size_);
    if (!owned || !add) for_shares([&](int64_t at, int64_t count) { fill(total_ + at, count, 0); });
    // Rounding grows with the terms in a sum, so long runs of rows go through a second level.
    rows_between_settling_ = 256 * larger<int64_t>(1, p.keys / larger<int64_t>(p.slots, 1));
    sums_ = stretch.end - stretch.begin > 2 * rows_between_settling_ ? recent_.zeroed(size_ + 1) : total_;
  }

  float* sums() const { return sums_; }  // [keys, units], absent if the gradient is not wanted

  void count_rows(int rows) {
    if ((unsettled_rows_ += rows) >= rows_between_settling_) settle();
  }

  void settle() {
    unsettled_rows_ = 0;
    if (sums_ == total_) return;
    for_shares([&](int64_t at, int64_t count) {
      add_to(total_ + at, sums_ + at, count);
      fill(sums_ + at, count, 0);
    });
  }

  void hand_over(int threads) {
    threads_ = threads;
    if (owed_to_) for_shares([&](int64_t at, int64_t count) { add_to(owed_to_ + at, owed_ + at, count); });
  }

 private:
  template <class Body>
  void for_shares(Body body) const {
    constexpr int64_t kChunk = 1024;
    if (threads_ == 1) return body(0, size_);
    parallel_for(divide_up(size_, kChunk), kChunk / 4, threads_, [&](Range chunks) {
      body(chunks.begin * kChunk, smaller(size_, chunks.end * kChunk) - chunks.begin * kChunk);
    });
  }

  Buffer<float> owed_, recent_;
  float *sums_ = nullptr, *total_ = nullptr, *owed_to_ = nullptr;
  int64_t size_ = 0, rows_between_settling_ = 0, unsettled_rows_ = 0;
  int threads_ = 1;
};

// The gradient of v or of feature_weight: the whole call adds to it, so each part keeps a sum in float64.
class ParameterGradient {
 public:
  ParameterGradient(const Operand& result, int64_t size, int parts)
      : result_(result), size_(result.data ? size : 0), stride_(round_up(size_, 8)), parts_(parts) {
    sums_.zeroed(parts * stride_);
  }

  void add(int part, int64_t offset, const float* terms, int64_t count) const {
    if (!result_.data) return;
    double* sums = sums_ + part * stride_ + offset;
    for (int64_t i = 0; i < count; ++i) sums[i] += terms[i];
  }

  void finish() const {
    for (int part = 1; part < parts_; ++part) {
      for (int64_t i = 0; i < size_; ++i) sums_[i] += sums_[part * stride_ + i];
    }
    for (int64_t i = 0; i < size_; ++i) *floats_at(result_, i) = static_cast<float>(sums_[i]);
  }

 private:
  const Operand& result_;
  int64_t size_, stride_;
  int parts_;
  Buffer<double> sums_;
};

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
