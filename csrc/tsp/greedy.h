#pragma once

#include "tsp/problem.h"
#include "tsp/runtime.h"

namespace ptr_fast::tsp {

// Takes the fixed edges, then the cheapest edge that keeps every fragment a path, until one is left. With
// `noise`, each edge looks up to that fraction dearer. Past the deadline, fragments are joined as they come.
Order greedy_tour(const Problem& problem, const Deadline& deadline = {}, double noise = 0,
                  Random random = Random(0));

}  // namespace ptr_fast::tsp
