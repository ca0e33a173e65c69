#include "tsp/layout.h"

#include <stdexcept>
#include <tuple>

#include "tsp/runtime.h"

namespace ptr_fast::tsp {
namespace {

constexpr int kCrowd = 64;

uint32_t hilbert_index(uint32_t x, uint32_t y) {
  uint32_t index = 0;
  for (int bit = 15; bit >= 0; --bit) {
    const uint32_t right = x >> bit & 1, up = y >> bit & 1;
    index = index << 2 | ((3 * right) ^ up);
    // The lower quarters are transposed, and the lower right one is mirrored too.
    const uint32_t lower = up - 1, change = ((x ^ y) ^ (0 - right)) & lower;
    x ^= change;
    y ^= change;
  }
  return index;
}

struct Stop {
  uint32_t key;
  int city;
};

// Cities at one position end up side by side.
void sort_along_curve(std::vector<Stop>& stops, const std::vector<Point>& points) {
  Point low = points[stops[0].city], high = low;
  for (const Stop& stop : stops) {
    const Point& point = points[stop.city];
    for (int axis = 0; axis < 3; ++axis) {
      low[axis] = std::min(low[axis], point[axis]);
      high[axis] = std::max(high[axis], point[axis]);
    }
  }
  std::array<int, 3> axes{0, 1, 2};
  std::stable_sort(axes.begin(), axes.end(),
                   [&](int a, int b) { return high[a] - low[a] > high[b] - low[b]; });
  const double extent = std::max(high[axes[0]] - low[axes[0]], 1e-300);
  for (Stop& stop : stops) {
    const auto cell = [&](int axis) {
      return static_cast<uint32_t>((points[stop.city][axis] - low[axis]) / extent * 65535);
    };
    stop.key = hilbert_index(cell(axes[0]), cell(axes[1]));
  }
  sort_by_key(stops, 0);
  for (auto first = stops.begin(), last = first; first != stops.end(); first = last) {
    while (last != stops.end() && last->key == first->key) ++last;
    // One far city crowds all the others into a few cells, which then need a curve of their own.
    if (last - first > kCrowd && static_cast<size_t>(last - first) < stops.size()) {
      std::vector<Stop> crowd(first, last);
      sort_along_curve(crowd, points);
      std::copy(crowd.begin(), crowd.end(), first);
      continue;
    }
    std::sort(first, last, [&](Stop a, Stop b) {
      return std::tie(points[a.city], a.city) < std::tie(points[b.city], b.city);
    });
  }
}

}  // namespace

Layout::Layout(const Cities& cities, const Route& route) : cities_(cities), route_(route) {
  const int n = cities.size();
  if (route.start >= n) throw std::invalid_argument("the start is not a city of the instance");
  std::vector<Link> edges = route.fixed_edges;
  if (!route.closed && route.start >= 0) edges.push_back({route.start, n});
  fixed_ = links_of_edges(n + !route.closed, edges);
  if (cities.has_points()) {
    std::vector<Stop> stops(n);
    for (int city = 0; city < n; ++city) stops[city].city = city;
    sort_along_curve(stops, cities.points());
    sorted_.resize(n);
    for (int i = 0; i < n; ++i) {
      const int city = sorted_[i] = stops[i].city;
      const bool merges = i > 0 && stops[i - 1].key == stops[i].key &&
                          cities.points()[sorted_[i - 1]] == cities.points()[city] && fixed_[city][0] < 0 &&
                          fixed_[sorted_[i - 1]][0] < 0;
      if (!merges) firsts_.push_back(i);
    }
  } else {
    sorted_ = firsts_ = all_cities(n);
  }
  firsts_.push_back(n);
  place_of_.resize(n + 1, places());
  for (int place = 0; place < places(); ++place) {
    for (int i = firsts_[place]; i < firsts_[place + 1]; ++i) place_of_[sorted_[i]] = place;
  }
}

Problem Layout::problem() const {
  std::vector<int> chosen(places() + !route_.closed);
  for (int place = 0; place < places(); ++place) chosen[place] = to_caller(place);
  Cities searched = cities_.subset(chosen);
  searched.lower_penalties();
  Problem problem(std::move(searched));
  if (!route_.closed) problem.gap = places();
  for (size_t city = 0; city < fixed_.size(); ++city) {
    for (int to : fixed_[city]) {
      if (to >= 0) replace(problem.fixed[place_of_[city]], -1, place_of_[to]);
    }
  }
  problem.tabulate();
  return problem;
}

Order Layout::to_problem(const Order& order) const {
  Order tour = order;
  if (!route_.closed) tour.push_back(cities_.size());
  if (!holds_all(tour, fixed_))
    throw std::invalid_argument("the initial tour leaves out a fixed edge, or is a path from another start");
  Order merged;
  for (int city : order) {
    if (to_caller(place_of_[city]) == city) merged.push_back(place_of_[city]);
  }
  if (!route_.closed) merged.push_back(places());
  return merged;
}

Candidates Layout::to_problem(const Problem& problem, const int64_t* lists, int width) const {
  Candidates candidates(problem.size(), width + !route_.closed);
  for (int city = 0; city < cities_.size(); ++city) {
    const int from = place_of_[city];
    if (!route_.closed) candidates.add(from, {0, problem.gap});
    for (const int64_t* to = lists + size_t(city) * width; to < lists + size_t(city + 1) * width; ++to) {
      if (*to >= 0 && place_of_[*to] != from)
        candidates.add(from, {problem.cost(from, place_of_[*to]), place_of_[*to]});
    }
  }
  return candidates;
}

Order Layout::to_caller(const Order& order) const {
  Order route;
  route.reserve(cities_.size() + 1);
  const auto gap = std::find(order.begin(), order.end(), places());
  const auto expand = [&](int place) {
    for (int i = firsts_[place]; i < firsts_[place + 1]; ++i) route.push_back(sorted_[i]);
  };
  if (gap != order.end()) std::for_each(gap + 1, order.end(), expand);
  std::for_each(order.begin(), gap, expand);
  return oriented(std::move(route));
}

Order Layout::oriented(Order route) const {
  const int n = cities_.size();
  if (!route_.closed) route.push_back(n);
  const int first = route_.closed ? std::max(route_.start, 0) : n;
  std::rotate(route.begin(), std::find(route.begin(), route.end(), first), route.end());
  if (route.size() > 2) {
    const bool is_anchored = !route_.closed && route_.start >= 0;
    if (is_anchored ? route[1] != route_.start : route[1] > route.back())
      std::reverse(route.begin() + 1, route.end());
  }
  if (!route_.closed) route.erase(route.begin());
  return route;
}

}  // namespace ptr_fast::tsp
