#include "tsp/problem.h"

#include <numeric>
#include <stdexcept>
#include <utility>

namespace ptr_fast::tsp {

Links links_of(const Order& order) {
  const size_t n = order.size();
  Links links(n);
  for (size_t i = 0; i < n; ++i) links[order[i]] = {order[i ? i - 1 : n - 1], order[i + 1 < n ? i + 1 : 0]};
  return links;
}

Order order_of(const Links& links) {
  const int n = static_cast<int>(links.size());
  Order order;
  order.reserve(n);
  std::vector<char> seen(n);
  const auto walk = [&](int city, int behind) {
    while (city >= 0 && !seen[city]) {
      seen[city] = true;
      order.push_back(city);
      behind = std::exchange(city, other(links[city], behind));
    }
  };
  for (int city = 0; city < n; ++city) {
    if (holds(links[city], -1)) walk(city, -1);
  }
  for (int city = 0; city < n; ++city) walk(city, links[city][0]);
  return order;
}

Links links_of_edges(int n, const std::vector<Link>& edges) {
  Links links(n, {-1, -1});
  for (const auto [a, b] : edges) {
    if (a < 0 || b < 0) continue;
    if (a >= n || b >= n || a == b)
      throw std::invalid_argument("a fixed edge must join two different cities of the instance");
    if (holds(links[a], b)) continue;
    if (links[a][1] >= 0 || links[b][1] >= 0) {
      throw std::invalid_argument(
          "a city has more than two fixed edges, or the start of a path more than one");
    }
    join(links, a, b);
  }
  if (!edges.empty() && !holds_all(order_of(links), links)) {
    throw std::invalid_argument("the fixed edges close a loop before the end of the route");
  }
  return links;
}

bool holds_all(const Order& order, const Links& edges) {
  const Links tour = links_of(order);
  for (size_t city = 0; city < tour.size(); ++city) {
    for (int to : edges[city]) {
      if (to >= 0 && !holds(tour[city], to)) return false;
    }
  }
  return true;
}

std::vector<int> all_cities(int n) {
  std::vector<int> cities(n);
  std::iota(cities.begin(), cities.end(), 0);
  return cities;
}

void Candidates::add(int city, Candidate candidate) {
  Candidate* list = slots_.data() + size_t(city) * width_;
  int slot = sizes_[city];
  const auto repeats = [&](const Candidate& known) { return known.city == candidate.city; };
  if (slot == width_ || std::any_of(list, list + slot, repeats)) return;
  for (; slot > 0 && list[slot - 1].cost > candidate.cost; --slot) list[slot] = list[slot - 1];
  list[slot] = candidate;
  ++sizes_[city];
}

Problem::Problem(Cities cities)
    : fixed(cities.size(), {-1, -1}), cities_(std::move(cities)), size_(cities_.size()) {
  const double longest_cost = std::min(0x1p50, 0x1p60 / size_);
  if (cities_.is_rounded()) {
    if (cities_.longest() > longest_cost)
      throw std::invalid_argument("distances are too large to add up exactly");
  } else if (cities_.longest() > 0) {
    // A power of two keeps ties between whole-number distances.
    scale_ = std::ldexp(1.0, std::min(1023, std::ilogb(longest_cost) - std::ilogb(cities_.longest()) - 1));
  }
}

Problem Problem::subset(const std::vector<int>& chosen) const {
  Problem part(cities_.subset(chosen));
  part.scale_ = scale_;
  const auto found = std::find(chosen.begin(), chosen.end(), gap);
  if (found != chosen.end()) part.gap = static_cast<int>(found - chosen.begin());
  return part;
}

void Problem::tabulate() {
  if (size_ > (cities_.is_on_sphere() ? 800 : 200)) return;
  std::vector<Cost> table(size_ * size_);
  for (int a = 0; a < size_; ++a) {
    for (int b = 0; b < a; ++b) table[a * size_ + b] = table[b * size_ + a] = cost(a, b);
  }
  table_ = std::move(table);
}

Cost Problem::cost(const Order& order) const {
  Cost total = 0;
  int behind = order.back();
  for (int city : order) total += cost(std::exchange(behind, city), city);
  return total;
}

}  // namespace ptr_fast::tsp
