#pragma once

#include "tsp/layout.h"
#include "tsp/runtime.h"

namespace ptr_fast::tsp {

struct Request {
  Route route;
  // Where to start the polish from; empty for greedy edges.
  Order tour;
  // [cities, candidate_width] cities to try joining each city to; null for quadrant neighbours.
  const int64_t* candidates = nullptr;
  int candidate_width = 0;
  bool polish = true;
  // Without a limit, the polish does a fixed amount of work.
  double seconds = std::numeric_limits<double>::infinity();
  uint64_t seed = 0;
  int threads = 1;
};

struct Solution {
  // `polished` is empty if there was no polish, or no time for it.
  Order start, polished;
  // Time ran out before the greedy edges were all chosen.
  bool start_is_curve = false;
};

Solution solve(const Cities& cities, const Request& request, Monitor& monitor);

// Greedy edges and a fixed number of kicks, on one thread: for the many small instances that training needs.
Order solve_small(const Cities& cities, const Route& route, double kicks_per_city, Random random,
                  Monitor& monitor);

}  // namespace ptr_fast::tsp
