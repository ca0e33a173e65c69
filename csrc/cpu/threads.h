// Scratch memory and the division of work among threads.
#pragma once

#include "cpu/runtime.h"
#include "cpu/simd/vec.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

// An owned array of a plain type. It starts as garbage.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t size) { reserve(size); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { clear(); }

  // Makes room for `size` elements. What the buffer held may be lost.
  T* reserve(int64_t size) {
    if (size > size_) {
      clear();
      data_ = static_cast<T*>(allocate(size * sizeof(T)));
      size_ = size;
    }
    return data_;
  }
  T* zeroed(int64_t size) {
    if (size > 0) __builtin_memset(reserve(size), 0, size * sizeof(T));
    return data_;
  }
  operator T*() const { return data_; }

 private:
  void clear() {
    if (data_) release(data_);
    data_ = nullptr;
    size_ = 0;
  }
  T* data_ = nullptr;
  int64_t size_ = 0;
};

// One default-constructed T for each part.
template <class T>
class PerPart {
 public:
  explicit PerPart(int parts) : items_(new T[parts]) {}
  PerPart(const PerPart&) = delete;
  PerPart& operator=(const PerPart&) = delete;
  ~PerPart() { delete[] items_; }
  T& operator[](int part) const { return items_[part]; }

 private:
  T* items_;
};

struct Range {
  int64_t begin, end;
};

// Part `part` of `count` items, cut as evenly as possible.
inline Range share_of(int64_t count, int part, int parts) {
  const int64_t each = count / parts, extra = count % parts;
  const int64_t begin = part * each + smaller<int64_t>(part, extra);
  return {begin, begin + each + (part < extra)};
}

// How many threads `count` items of about `cycles` each are worth. Waking one costs a few microseconds.
inline int parts_for(int64_t count, int64_t cycles, int threads) {
  constexpr double kGrainCycles = 12000;
  const double worth = static_cast<double>(count) * static_cast<double>(cycles) / kGrainCycles;
  return static_cast<int>(larger(1.0, smaller(worth, static_cast<double>(smaller<int64_t>(count, threads)))));
}

template <class Body>
void for_parts(int parts, int threads, const Body& body) {
  run_parts(
      parts, threads, [](const void* context, int part) { (*static_cast<const Body*>(context))(part); },
      &body);
}

// Calls body(range) on each thread's share of `count` items.
template <class Body>
void parallel_for(int64_t count, int64_t cycles, int threads, const Body& body) {
  if (count == 0) return;
  const int parts = parts_for(count, cycles, threads);
  for_parts(parts, threads, [&](int part) { body(share_of(count, part, parts)); });
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
