// Random numbers, threads, sorting, and when to stop.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <exception>
#include <future>
#include <limits>
#include <numeric>
#include <vector>

namespace ptr_fast::tsp {

// SplitMix64. The standard library's distributions differ between platforms, and tours must not.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }
  int below(size_t bound) { return static_cast<int>(((next() >> 32) * bound) >> 32); }
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }
  // An independent stream for each task, so that results do not depend on which thread runs it.
  Random stream(uint64_t task) const { return Random(Random(state_ ^ Random(task).next()).next()); }

  template <class T>
  void shuffle(std::vector<T>& values) {
    for (size_t i = values.size(); i > 1; --i) std::swap(values[i - 1], values[below(i)]);
  }

 private:
  uint64_t state_;
};

inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Shared with the thread that watches a search.
struct Monitor {
  std::atomic<bool> cancelled{false};
  std::atomic<int64_t> billionths_done{0};
};

// A task that is `weight` of all the work.
struct Progress {
  Monitor* monitor = nullptr;
  double weight = 0;

  void advance(double fraction) const {
    if (monitor) monitor->billionths_done += static_cast<int64_t>(1e9 * weight * fraction);
  }
};

struct OutOfTime : std::exception {};

struct Deadline {
  double time = std::numeric_limits<double>::infinity();
  Monitor* monitor = nullptr;

  bool is_timed() const { return time < std::numeric_limits<double>::infinity(); }
  bool passed() const { return (monitor && monitor->cancelled) || (is_timed() && now() >= time); }
  // For work that is of no use unless it is finished.
  void check() const {
    if (passed()) throw OutOfTime();
  }
  // When `share` of the time that is left has gone by.
  Deadline after(double share) const {
    return {is_timed() ? time - (1 - share) * (time - now()) : time, monitor};
  }
};

// Calls task(index, worker) for each index below count, with worker below threads.
template <class Task>
void parallel_for(int count, int threads, const Task& task) {
  std::atomic<int> next{0};
  const auto work = [&](int worker) {
    for (int index = next++; index < count; index = next++) task(index, worker);
  };
  std::vector<std::future<void>> others;
  for (int worker = 1; worker < std::min(threads, count); ++worker) {
    others.push_back(std::async(std::launch::async, work, worker));
  }
  work(0);
  for (auto& other : others) other.get();
}

// An unsigned key that sorts as the cost does.
inline uint32_t sort_key(float cost) {
  uint32_t bits;
  std::memcpy(&bits, &cost, sizeof bits);
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

// A stable radix sort on the bits of the 32-bit member `key`, from `lowest_bit` up. It stops at the deadline.
template <class Item>
void sort_by_key(std::vector<Item>& items, int lowest_bit, const Deadline& deadline = {}) {
  std::vector<Item> sorted(items.size());
  for (int shift = lowest_bit; shift < 32 && !deadline.passed(); shift += 8) {
    std::array<size_t, 257> starts{};
    for (const Item& item : items) ++starts[(item.key >> shift & 255) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (const Item& item : items) sorted[starts[item.key >> shift & 255]++] = item;
    items.swap(sorted);
  }
}

}  // namespace ptr_fast::tsp
