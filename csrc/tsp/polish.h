#pragma once

#include "tsp/problem.h"
#include "tsp/runtime.h"

namespace ptr_fast::tsp {

struct Budget {
  // When it is not timed, the work is fixed, and the result depends on neither the clock nor the threads.
  Deadline deadline;
  int threads = 1;
  // Where to report the fraction done, if anywhere.
  Monitor* monitor = nullptr;
};

// A tour of four or more cities that is no longer than `tour`, and keeps the fixed edges as `tour` must.
Order polish(const Problem& problem, Order tour, const Budget& budget, Random random);

}  // namespace ptr_fast::tsp
