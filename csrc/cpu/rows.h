// Moving rows between operands of any dtype and stride and contiguous float32, where kernels do their work.
#pragma once

#include "cpu/simd/half.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

// Walks a grid's rows in order without dividing.
class RowCursor {
 public:
  RowCursor(const Grid& grid, int64_t row) : grid_(grid), at_(coordinates_of(grid, row)) {}
  PTR_FAST_INLINE void advance() {
    for (int d = grid_.rank - 1; d >= 0 && ++at_.along[d] == grid_.size[d]; --d) at_.along[d] = 0;
  }
  PTR_FAST_INLINE int64_t offset(const Operand& operand) const { return offset_of(operand, grid_, at_); }
  const Coordinates& at() const { return at_; }

 private:
  const Grid& grid_;
  Coordinates at_;
};

// Room for a scratch row of `count` floats that is read and written in whole vectors.
constexpr int64_t padded(int64_t count) { return round_up(count, kLanes); }

inline void fill(float* to, int64_t count, float x) {
  for_vectors(0, count, [&](int64_t i, auto lanes) PTR_FAST_LAMBDA { lanes.store(to + i, splat(x)); });
}

inline void copy(float* to, const float* from, int64_t count) {
  for_vectors(0, count,
              [&](int64_t i, auto lanes) PTR_FAST_LAMBDA { lanes.store(to + i, lanes.load(from + i)); });
}

inline void add_to(float* to, const float* from, int64_t count) {
  for_vectors(0, count, [&](int64_t i, auto lanes) PTR_FAST_LAMBDA {
    lanes.store(to + i, lanes.load(to + i) + lanes.load(from + i));
  });
}

template <class Format>
void read_halves(float* to, const uint16_t* from, int64_t stride, int64_t count) {
  int64_t i = 0;
  if (stride == 1) {
    for (; i + kLanes <= count; i += kLanes) store(to + i, Format::to_float(load_as<Halves>(from + i)));
  }
  for (; i < count; i += kLanes) {
    Halves x{};
    for (int lane = 0; lane < kLanes; ++lane) {
      if (i + lane < count) x[lane] = from[(i + lane) * stride];
    }
    store(to + i, Format::to_float(x));
  }
}

template <class Format>
void write_halves(uint16_t* to, int64_t stride, const float* from, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Halves x = Format::from_float(load(from + i));
    if (stride == 1 && i + kLanes <= count) {
      __builtin_memcpy(to + i, &x, sizeof x);
    } else {
      for (int lane = 0; lane < kLanes && i + lane < count; ++lane) to[(i + lane) * stride] = x[lane];
    }
  }
}

// Copies `count` elements into a padded row, whose padding becomes zero.
inline void read_row(float* to, const Operand& from, int64_t offset, int64_t stride, int64_t count) {
  if (from.dtype == DType::kBFloat16) {
    read_halves<BFloat16>(to, static_cast<const uint16_t*>(from.data) + offset, stride, count);
  } else if (from.dtype == DType::kFloat16) {
    read_halves<Float16>(to, static_cast<const uint16_t*>(from.data) + offset, stride, count);
  } else if (const float* source = static_cast<const float*>(from.data) + offset; stride == 1) {
    for_vectors(0, count,
                [&](int64_t i, auto lanes) PTR_FAST_LAMBDA { store(to + i, lanes.load(source + i)); });
  } else if (stride == 0) {
    for_vectors(0, count,
                [&](int64_t i, auto lanes) PTR_FAST_LAMBDA { store(to + i, lanes.only(splat(*source), 0)); });
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = source[i * stride];
    for (int64_t i = count; i < padded(count); ++i) to[i] = 0;
  }
}

// Copies `count` elements out of a padded row.
inline void write_row(const Operand& to, int64_t offset, int64_t stride, const float* from, int64_t count) {
  if (to.dtype == DType::kBFloat16) {
    write_halves<BFloat16>(static_cast<uint16_t*>(to.data) + offset, stride, from, count);
  } else if (to.dtype == DType::kFloat16) {
    write_halves<Float16>(static_cast<uint16_t*>(to.data) + offset, stride, from, count);
  } else if (float* target = static_cast<float*>(to.data) + offset; stride == 1) {
    copy(target, from, count);
  } else {
    for (int64_t i = 0; i < count; ++i) target[i * stride] = from[i];
  }
}

inline float read_one(const Operand& from, int64_t offset) {
  float row[kLanes];
  read_row(row, from, offset, 0, 1);
  return row[0];
}

inline void write_one(const Operand& to, int64_t offset, float x) {
  const float row[kLanes] = {x};
  write_row(to, offset, 0, row, 1);
}

PTR_FAST_INLINE bool is_plain(const Operand& operand, int64_t stride) {
  return operand.dtype == DType::kFloat32 && stride == 1;
}

PTR_FAST_INLINE float* floats_at(const Operand& operand, int64_t offset) {
  return static_cast<float*>(operand.data) + offset;
}

// The row where it lies if it is contiguous float32, else a copy in `spare`. Padding may not be read.
PTR_FAST_INLINE const float* view_row(float* spare, const Operand& from, int64_t offset, int64_t stride,
                                      int64_t count) {
  if (is_plain(from, stride)) return floats_at(from, offset);
  read_row(spare, from, offset, stride, count);
  return spare;
}

// Whether rows that are `down` apart lie side by side in memory, rather than each one's units.
PTR_FAST_INLINE bool is_transposed(int64_t down, int64_t across) { return down == 1 && across > 1; }

constexpr int64_t kTransposedRun = 32;  // rows that are transposed together

// Transposes `rows`, at least kLanes, that lie side by side. `widen` loads a vector of them as floats.
template <class Element, class Widen>
void read_transposed(float* to, int64_t to_stride, const Element* from, int64_t rows, int64_t units,
                     int64_t across, Widen widen) {
  constexpr int64_t kAhead = 16;  // the processor does not foresee such long strides
  for (int64_t first = 0; first < rows; first += kTransposedRun) {
    const int64_t end = smaller(first + kTransposedRun, rows);
    for (int64_t u = 0; u < padded(units); u += 4) {
      for (int64_t later = u + kAhead; later < smaller(u + kAhead + 4, units); ++later) {
        const Element* column = from + later * across;
        for (int64_t r = first; r < end; r += 64 / sizeof(Element)) __builtin_prefetch(column + r);
        __builtin_prefetch(column + end - 1);
      }
      for (int64_t next = first; next < end; next += kLanes) {
        const int64_t r = smaller(next, rows - kLanes);  // the last vector overlaps the one before
        Vec columns[4];
        for (int c = 0; c < 4; ++c) columns[c] = u + c < units ? widen(from + (u + c) * across + r) : Vec{};
        for (int lane = 0; lane < kLanes; lane += 4) {
          Quad square[4];
          for (int c = 0; c < 4; ++c) {
            const Vec x = columns[c];
            square[c] = Quad{x[lane], x[lane + 1], x[lane + 2], x[lane + 3]};
          }
          transpose(square);
          for (int k = 0; k < 4; ++k)
            *reinterpret_cast<Quad*>(to + (r + lane + k) * to_stride + u) = square[k];
        }
      }
    }
  }
}

// read_row for `rows` rows, which are `down` apart in the operand and `to_stride` apart in the copy.
inline void read_table(float* to, int64_t to_stride, const Operand& from, int64_t offset, int64_t rows,
                       int64_t down, int64_t units, int64_t across) {
  const auto halves = [&](auto format) {
    read_transposed(to, to_stride, static_cast<const uint16_t*>(from.data) + offset, rows, units, across,
                    [](const uint16_t* x) { return decltype(format)::to_float(load_as<Halves>(x)); });
  };
  if (!is_transposed(down, across) || rows < kLanes) {
    for (int64_t r = 0; r < rows; ++r) read_row(to + r * to_stride, from, offset + r * down, across, units);
  } else if (from.dtype == DType::kBFloat16) {
    halves(BFloat16{});
  } else if (from.dtype == DType::kFloat16) {
    halves(Float16{});
  } else {
    read_transposed(to, to_stride, floats_at(from, offset), rows, units, across,
                    [](const float* x) { return load(x); });
  }
}

// A stride for a table that is walked down its columns; a power of two would crowd a few cache sets.
constexpr int64_t table_stride(int64_t units) { return padded(units) + (padded(units) % 64 ? 0 : 16); }

// Writes element(i, lanes) for each vector of a row: straight to its place if it can, else by way of `spare`.
template <class Element>
PTR_FAST_INLINE void produce_row(const Operand& to, int64_t offset, int64_t stride, int64_t count,
                                 float* spare, Element element) {
  const bool plain = is_plain(to, stride);
  float* target = plain ? floats_at(to, offset) : spare;
  for_vectors(0, count,
              [&](int64_t i, auto lanes) PTR_FAST_LAMBDA { lanes.store(target + i, element(i, lanes)); });
  if (!plain) write_row(to, offset, stride, spare, count);
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
