// Improving a long tour piece by piece.
#pragma once

#include <functional>

#include "tsp/problem.h"
#include "tsp/runtime.h"

namespace ptr_fast::tsp {

// Sets of cities, none of them in two.
using Regions = std::vector<std::vector<int>>;

// Cuts `cities` into `count` boxes of equal population, whose sides are turned by `angle`.
Regions partition(const Problem& problem, const Order& tour, const std::vector<int>& cities, int count,
                  double angle);

// The `count` cities that are the fewest candidate edges away from a border between regions.
std::vector<int> near_borders(const Problem& problem, const Regions& regions, size_t count);

// Up to `most` cities around the unusually long edges that the tour has or could take. These decide its
// course between clusters, which no one box can change.
std::vector<int> near_voids(const Problem& problem, const Order& tour, size_t most);

// The ends of the tour's edges between regions.
std::vector<int> border_crossings(const Order& tour, const Regions& regions);

// Gives each region to `improve` as a problem of its own, in which each stretch of the tour outside the
// region is one fixed edge, and puts the results together. Returns a tour that is no longer than `tour`.
using Improver = std::function<Order(const Problem& part, Order tour, int region)>;
Order improve_regions(const Problem& problem, Order tour, const Regions& regions, int threads,
                      const Deadline& deadline, const Improver& improve);

}  // namespace ptr_fast::tsp
