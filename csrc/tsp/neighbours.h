#pragma once

#include "tsp/problem.h"
#include "tsp/runtime.h"

namespace ptr_fast::tsp {

constexpr int kMostNeighbours = 16;

// For each city the nearest in each quadrant (octant, in space), then the nearest of all, `count` together.
// Quadrants join clusters that nearest neighbours alone leave apart. The gap of a path is everyone's
// candidate. Once the deadline has passed, the remaining lists stay empty.
Candidates find_neighbours(const Problem& problem, int count, int threads = 1, const Deadline& deadline = {});

// Lets each city also try up to `extra` of those that list it. Past the deadline, the result is of no use.
Candidates with_ways_back(const Problem& problem, const Candidates& candidates, int extra,
                          const Deadline& deadline);

}  // namespace ptr_fast::tsp
