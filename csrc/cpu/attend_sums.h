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
    const Range groups = schedule.groups_around(stretch.begin);
    keys_ = (groups.end - groups.begin) * p.keys, units_ = units, threads_ = threads;
    total_ = floats_at(result, groups.begin * p.keys * units);
    const bool owned = stretch.begin == groups.begin * p.group_rows;
    if (!owned) owed_to_ = total_, owed_keys_ = keys_, total_ = owed_.reserve(keys_ * units);
    if (!owned || !add)
      for_shares([&](int64_t first, int64_t count) { fill(total_ + first * units, count * units, 0); });
    // Long runs of rows go through a second level, as rounding grows with the terms in a sum. So do rows that
    // would often end in a partial store, which is slow to read back.
    const int64_t rows_per_visit = larger<int64_t>(1, keys_ / larger<int64_t>(p.slots, 1));
    const int64_t visits = (stretch.end - stretch.begin) / rows_per_visit;
    const bool two_levels = visits > 2 * kVisitsBetweenSettling || (visits >= 8 && units % kLanes);
    rows_between_settling_ = kVisitsBetweenSettling * rows_per_visit;
    stride_ = two_levels ? padded(units) : units;
    sums_ = two_levels ? recent_.zeroed(keys_ * stride_ + 1) : total_;
  }

  // A row of stride() floats for each key, all of which may be written. Absent if the gradient is not wanted.
  float* sums() const { return sums_; }
  int64_t stride() const { return stride_; }

  void count_rows(int rows) {
    if ((unsettled_rows_ += rows) >= rows_between_settling_) settle();
  }

  void settle() {
    unsettled_rows_ = 0;
    if (sums_ == total_) return;
    for_shares([&](int64_t first, int64_t count) {
      for (int64_t s = first; s < first + count; ++s)
        add_to(total_ + s * units_, sums_ + s * stride_, units_);
      fill(sums_ + first * stride_, count * stride_, 0);
    });
  }

  void hand_over(int threads) {
    if (!owed_to_) return;
    threads_ = threads, keys_ = owed_keys_;
    for_shares([&](int64_t first, int64_t count) {
      add_to(owed_to_ + first * units_, owed_ + first * units_, count * units_);
    });
  }

 private:
  static constexpr int64_t kVisitsBetweenSettling = 256;

  // Calls body(first key, count) over all keys.
  template <class Body>
  void for_shares(Body body) const {
    if (threads_ == 1) return body(0, keys_);
    parallel_for(keys_, units_ / 4, threads_, [&](Range keys) { body(keys.begin, keys.end - keys.begin); });
  }

  Buffer<float> owed_, recent_;
  float *sums_ = nullptr, *total_ = nullptr, *owed_to_ = nullptr;
  int64_t keys_ = 0, owed_keys_ = 0, units_ = 0, stride_ = 0, rows_between_settling_ = 0, unsettled_rows_ = 0;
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
