#pragma once

#include "tsp/problem.h"
#include "tsp/runtime.h"

namespace ptr_fast::tsp {

// Shortens a tour of four or more cities, which must hold the fixed edges. When the deadline is not timed,
// the work is fixed, and the result depends on neither the clock nor the number of threads.
Order polish(const Problem& problem, Order tour, const Deadline& deadline, int threads, Random random);

}  // namespace ptr_fast::tsp
