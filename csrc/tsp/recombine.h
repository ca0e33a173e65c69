// Taking the better parts of a second tour. It adds no edge of its own.
#pragma once

#include "tsp/problem.h"

namespace ptr_fast::tsp {

// Edges of two tours by turns: cities[0]-cities[1] goes, cities[1]-cities[2] comes, and so on round. Making
// the exchange leaves every city two edges, but may split the tour.
struct Exchange {
  std::vector<int> cities;
  Cost gain;
};

// Splits the difference between two tours into exchanges.
std::vector<Exchange> exchanges_between(const Problem& problem, const Links& old_tour, const Links& new_tour);

// The exchanges, among those tried, that gain the most together and leave one tour. `place` orders the cities
// that they name along the tour.
std::vector<Exchange> best_exchanges(std::vector<Exchange> exchanges, const std::vector<int>& place);

void make(const std::vector<Exchange>& exchanges, Links& tour);

}  // namespace ptr_fast::tsp
