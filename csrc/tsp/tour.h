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

}  // namespace ptr_fast::tsp
