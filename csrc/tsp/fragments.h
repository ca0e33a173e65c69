#pragma once

#include "tsp/problem.h"

namespace ptr_fast::tsp {

// Paths that grow into a tour. A city with no edge yet is a path too.
class Fragments {
 public:
  explicit Fragments(int n) : links(n, {-1, -1}), far_end_(all_cities(n)) {}

  bool is_end(int city) const { return links[city][1] < 0; }
  int far_end(int end) const { return far_end_[end]; }
  bool try_join(int a, int b) {
    if (!is_end(a) || !is_end(b) || far_end_[a] == b) return false;
    join(links, a, b);
    const int end_a = far_end_[a], end_b = far_end_[b];
    far_end_[end_a] = end_b;
    far_end_[end_b] = end_a;
    return true;
  }

  Links links;

 private:
  std::vector<int> far_end_;
};

}  // namespace ptr_fast::tsp
