#pragma once

#include <limits>

#include "tsp/problem.h"

namespace ptr_fast::tsp {

// The cheapest way found to join two subtours: a-b and c-d give way to a-c and b-d.
struct Patch {
  // Tries the four patches that add the edge from-to, which costs `edge_cost`.
  void consider(const Problem& problem, const Links& links, int from, int to, Cost edge_cost) {
    const std::array<Cost, 2> far_costs{problem.cost(to, links[to][0]), problem.cost(to, links[to][1])};
    for (int near : links[from]) {
      if (problem.is_fixed(from, near)) continue;
      const Cost opened = edge_cost - problem.cost(from, near);
      for (int slot = 0; slot < 2; ++slot) {
        const int far = links[to][slot];
        const Cost total = opened - far_costs[slot] + problem.cost(near, far);
        if (total < cost && !problem.is_fixed(to, far)) *this = {total, from, near, to, far};
      }
    }
  }

  Cost cost = std::numeric_limits<Cost>::max();
  int a = -1, b = -1, c = -1, d = -1;
};

}  // namespace ptr_fast::tsp
