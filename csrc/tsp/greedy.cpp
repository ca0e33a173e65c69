#include "tsp/greedy.h"

#include "tsp/fragments.h"
#include "tsp/neighbours.h"

namespace ptr_fast::tsp {
namespace {

struct Edge {
  uint32_t key;
  int a, b;
};

// Joins each end in turn to the nearest that it can take, until one fragment is left.
void join_nearest(const Problem& problem, const std::vector<int>& ends, Fragments& fragments,
                  const Deadline& deadline) {
  for (int from : ends) {
    while (fragments.is_end(from) && !deadline.passed()) {
      Candidate nearest{std::numeric_limits<Cost>::max(), -1};
      for (int to : ends) {
        if (to == from || !fragments.is_end(to) || to == fragments.far_end(from)) continue;
        if (const Cost cost = problem.cost(from, to); cost < nearest.cost) nearest = {cost, to};
      }
      if (nearest.city < 0) break;
      fragments.try_join(from, nearest.city);
    }
  }
}

}  // namespace

Order greedy_tour(const Problem& problem, const Deadline& deadline, double noise, Random random) {
  const int n = problem.size();
  Fragments fragments(n);
  for (int city = 0; city < n; ++city) {
    for (int to : problem.fixed[city]) {
      if (to > city) fragments.try_join(city, to);
    }
  }
  std::vector<int> ends = all_cities(n);
  // `candidates` numbers cities by their place in `ends`.
  const auto join_cheapest = [&](const Candidates& candidates) {
    std::vector<Edge> edges;
    edges.reserve(ends.size() * candidates.width());
    for (int i = 0; i < static_cast<int>(ends.size()); ++i) {
      if (i % 4096 == 0 && deadline.passed()) return false;
      for (const auto [cost, j] : candidates[i]) {
        const auto is_mutual = [&](const Candidate& back) { return back.city == i; };
        if (ends[j] == problem.gap) continue;
        if (j < i && std::any_of(candidates[j].begin(), candidates[j].end(), is_mutual)) continue;
        const double factor = noise > 0 ? 1 + noise * random.uniform() : 1;
        edges.push_back({sort_key(static_cast<float>(cost * factor)), ends[i], ends[j]});
      }
    }
    sort_by_key(edges, 8, deadline);
    if (deadline.passed()) return false;
    bool joined = false;
    for (const Edge& edge : edges) joined |= fragments.try_join(edge.a, edge.b);
    return joined;
  };
  if (!deadline.passed()) join_cheapest(problem.candidates);
  for (size_t before = std::numeric_limits<size_t>::max();; before = ends.size()) {
    const auto is_closed = [&](int city) { return !fragments.is_end(city) || city == problem.gap; };
    ends.erase(std::remove_if(ends.begin(), ends.end(), is_closed), ends.end());
    if (ends.size() < 2 || deadline.passed()) break;
    // In a matrix, the same few cities can be nearest to all. Rounds that each close only those take cubic
    // time.
    if (!problem.cities().has_points() && ends.size() > 100 && ends.size() > before - before / 5) {
      random.shuffle(ends);
      join_nearest(problem, ends, fragments, deadline);
      break;
    }
    if (!join_cheapest(find_neighbours(problem.subset(ends), 6, 1, deadline))) break;
  }
  return order_of(fragments.links);
}

}  // namespace ptr_fast::tsp
