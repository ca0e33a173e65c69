// Tours that can reverse a stretch. Either side may be the one reversed, so callers rely on no direction.
#pragma once

#include <cmath>
#include <utility>
#include <vector>

#include "tsp/problem.h"

namespace ptr_fast::tsp {

// Reverses the shorter of items[first..last] (which may wrap round) and the rest, telling `placed` of each
// move.
template <class Placed>
void reverse_shorter_side(std::vector<int>& items, int first, int last, const Placed& placed) {
  const int n = static_cast<int>(items.size());
  int length = last - first + (last < first ? n + 1 : 1);
  if (2 * length > n) {
    first = std::exchange(last, first ? first - 1 : n - 1) + 1;
    length = n - length;
  }
  for (int swaps = length / 2; swaps > 0;) {
    if (first == n) first = 0;
    if (last < 0) last = n - 1;
    int run = std::min({swaps, n - first, last + 1});
    for (swaps -= run; run > 0; --run, ++first, --last) {
      const int a = items[first], b = items[last];
      placed(items[first] = b, first);
      placed(items[last] = a, last);
    }
  }
  if (length % 2) placed(items[first == n ? 0 : first], first == n ? 0 : first);
}

// The quickest structure up to some thousands of cities.
class ArrayTour {
 public:
  explicit ArrayTour(Order order)
      : n_(static_cast<int>(order.size())), order_(std::move(order)), places_(n_) {
    for (int i = 0; i < n_; ++i) places_[order_[i]] = i;
  }

  const Order& order() const { return order_; }
  int place(int city) const { return places_[city]; }
  int next(int city) const { return order_[places_[city] + 1 == n_ ? 0 : places_[city] + 1]; }
  int previous(int city) const { return order_[(places_[city] ? places_[city] : n_) - 1]; }
  void reverse(int first, int last) {
    reverse_shorter_side(order_, places_[first], places_[last], [&](int city, int i) { places_[city] = i; });
  }

 private:
  int n_;
  Order order_;
  std::vector<int> places_;
};

// A sequence of about √n stretches of an array, each read in either direction, so that a reversal costs √n.
// Reversals split stretches, and the array is laid out again when there are too many.
class SegmentedTour {
 public:
  explicit SegmentedTour(Order order)
      : stride_(static_cast<int>(std::sqrt(order.size())) + 1), homes_(order.size()) {
    lay_out(std::move(order));
  }

  Order order() const;
  // Grows along the tour, with gaps.
  int place(int city) const {
    const auto [slot, index] = homes_[city];
    const Segment& segment = segments_[index];
    return segment.rank * stride_ + std::abs(slot - segment.ends[0]);
  }
  int next(int city) const { return step(city, 1); }
  int previous(int city) const { return step(city, 0); }
  void reverse(int first, int last);

 private:
  struct Segment {
    // The slots of its first and last city.
    std::array<int, 2> ends;
    int rank;

    int direction() const { return ends[0] < ends[1] ? 1 : -1; }
  };
  struct Home {
    int slot, segment;
  };

  int step(int city, int forward) const {
    const auto [slot, index] = homes_[city];
    const Segment& segment = segments_[index];
    const int sign = 2 * forward - 1, count = static_cast<int>(sequence_.size());
    if (slot != segment.ends[forward]) return cities_[slot + sign * segment.direction()];
    return cities_[segments_[sequence_[(segment.rank + sign + count) % count]].ends[1 - forward]];
  }
  void lay_out(Order order);
  bool reverse_within_segment(int first, int last);
  void split_before(int city);

  int stride_;
  Order cities_;
  std::vector<Home> homes_;
  std::vector<Segment> segments_;
  std::vector<int> sequence_;
};

}  // namespace ptr_fast::tsp
