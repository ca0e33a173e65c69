#pragma once

#include "tsp/problem.h"
#include "tsp/runtime.h"

namespace ptr_fast::tsp {

struct Evolution {
  int population = 2;
  // The part of the time that goes on making tours. Fewer are made if it is too short for all.
  double seeding_share = 0.4;
  int threads = 1;
  Deadline deadline;
  Progress progress;
};

struct Evolved {
  Order tour;
  bool was_short_of_time = false;
  // The share with which this run would have ended just in time.
  double seeding_share = 0;
};

// Crosses `tour` with Lin-Kernighan tours from noisy greedy starts. The result is no longer than `tour`.
Evolved evolve(const Problem& problem, Order tour, const Evolution& settings, Random random);

}  // namespace ptr_fast::tsp
