// From the caller's cities to the problem that is searched, and back.
#pragma once

#include "tsp/problem.h"

namespace ptr_fast::tsp {

struct Route {
  bool closed = true;
  // The city that comes first; -1 leaves it open.
  int start = -1;
  std::vector<Link> fixed_edges;
};

// Renumbers cities along a Hilbert curve, which keeps neighbours close in memory and is a tour of last
// resort. Merges cities that share a position, or they would fill each other's candidate lists. Adds the gap
// of a path.
class Layout {
 public:
  Layout(const Cities& cities, const Route& route);

  Problem problem() const;
  // Throws unless `order` keeps to the route.
  Order to_problem(const Order& order) const;
  // `lists` is [cities, width], in the caller's numbers, padded with negative ones.
  Candidates to_problem(const Problem& problem, const int64_t* lists, int width) const;
  Order to_caller(const Order& order) const;
  // One of the cities at that place.
  int to_caller(int place) const { return sorted_[firsts_[place]]; }
  // The caller's `order` from the start, or else the lowest city it can, towards the lower of its neighbours.
  Order oriented(Order order) const;

 private:
  int places() const { return static_cast<int>(firsts_.size()) - 1; }

  const Cities& cities_;
  const Route& route_;
  Links fixed_;
  // City p of the problem stands for sorted_[firsts_[p] .. firsts_[p + 1]), and place_of_ is the way back.
  std::vector<int> sorted_, firsts_, place_of_;
};

}  // namespace ptr_fast::tsp
