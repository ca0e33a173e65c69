// A group's keys or values: where they lie, or as a float32 copy if converting them row by row would cost
// more.
#pragma once

#include "cpu/rows.h"
#include "cpu/threads.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

class GroupTable {
 public:
  GroupTable(const Operand& source, int64_t keys, int64_t units)
      : source_(source), keys_(keys), units_(units) {}

  void open(int64_t offset) {
    offset_ = offset;
    floats = source_.data && is_plain(source_, source_.unit_stride) ? floats_at(source_, offset) : nullptr;
    stride = source_.slot_stride;
  }

  bool is_transposed() const { return PTR_FAST_ISA::is_transposed(source_.slot_stride, source_.unit_stride); }

  // Makes `floats` present.
  void convert(int threads) {
    if (floats || !source_.data) return;
    float* to = reserve(1);
    const auto convert_keys = [&](Range keys) { read(to, offset_, keys); };
    threads == 1 ? convert_keys({0, keys_}) : parallel_for(keys_, units_, threads, convert_keys);
  }

  // Lays the tables of `groups` groups end to end, from the one at `first_row` on.
  void open_several(const Grid& grid, int64_t first_row, int64_t group_rows, int64_t groups) {
    if (!source_.data) return;
    const auto offset = [&](int64_t group) {
      return offset_of(source_, grid, coordinates_of(grid, first_row + group * group_rows));
    };
    open(offset(0));
    for (int64_t group = 1; floats && group < groups; ++group) {
      if (keys_ == 1 && group == 1) stride = offset(1) - offset_;
      if (offset(group) != offset_ + group * keys_ * stride) floats = nullptr;
    }
    if (floats) return;
    float* to = reserve(groups);
    for (int64_t group = 0; group < groups; ++group)
      read(to + group * keys_ * stride, offset(group), {0, keys_});
  }

  // The first `units` of a row, by way of `spare` if `floats` is absent. Padding may not be read.
  PTR_FAST_INLINE const float* row(float* spare, int64_t key, int64_t units) const {
    if (floats) return floats + key * stride;
    read_row(spare, source_, offset_ + key * stride, source_.unit_stride, units);
    return spare;
  }

  const float* floats = nullptr;
  int64_t stride = 0;

 private:
  float* reserve(int64_t groups) {
    stride = table_stride(units_);
    floats = copy_.reserve(groups * keys_ * stride + 1);
    return copy_;
  }

  void read(float* to, int64_t offset, Range keys) const {
    read_table(to + keys.begin * stride, stride, source_, offset + keys.begin * source_.slot_stride,
               keys.end - keys.begin, source_.slot_stride, units_, source_.unit_stride);
  }

  const Operand& source_;
  const int64_t keys_, units_;
  int64_t offset_ = 0;
  Buffer<float> copy_;
};

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
