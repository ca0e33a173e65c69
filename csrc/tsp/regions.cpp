#include "tsp/regions.h"

#include <cmath>
#include <utility>

#include "tsp/patch.h"

namespace ptr_fast::tsp {
namespace {

struct Site {
  std::array<float, 3> position;
  int city;
};

void split(Site* first, Site* last, int count, Regions& regions) {
  if (count == 1) {
    std::vector<int>& region = regions.emplace_back();
    for (const Site* site = first; site < last; ++site) region.push_back(site->city);
    return;
  }
  // Quartiles of a sample, so that a few far cities do not have the rest cut into slivers.
  std::array<float, 3> spread;
  for (int axis = 0; axis < 3; ++axis) {
    std::array<float, 256> sample;
    for (size_t i = 0; i < sample.size(); ++i)
      sample[i] = first[(last - first) * i / sample.size()].position[axis];
    std::sort(sample.begin(), sample.end());
    spread[axis] = sample[224] - sample[32];
  }
  const auto axis = std::max_element(spread.begin(), spread.end()) - spread.begin();
  Site* middle = first + (last - first) * (count / 2) / count;
  std::nth_element(first, middle, last,
                   [&](const Site& a, const Site& b) { return a.position[axis] < b.position[axis]; });
  split(first, middle, count / 2, regions);
  split(middle, last, count - count / 2, regions);
}

std::vector<int> region_of_each(int n, const Regions& regions) {
  std::vector<int> region_of(n, -1);
  for (size_t region = 0; region < regions.size(); ++region) {
    for (int city : regions[region]) region_of[city] = static_cast<int>(region);
  }
  return region_of;
}

// The seeds, then their candidates, then theirs, up to about `count` cities.
std::vector<int> grow(const Problem& problem, const std::vector<int>& seeds, size_t count) {
  std::vector<int> found;
  std::vector<char> is_found(problem.size());
  const auto reach = [&](int city) {
    if (!std::exchange(is_found[city], true)) found.push_back(city);
  };
  for (int city : seeds) reach(city);
  for (size_t next = 0; next < found.size() && found.size() < count; ++next) {
    for (const Candidate& candidate : problem.candidates[found[next]]) reach(candidate.city);
  }
  return found;
}

// Each region keeps the tour whole if the others stay as they were. Changed together, they can leave
// subtours.
void join_subtours(const Problem& problem, Links& links) {
  const int n = problem.size();
  std::vector<int> subtour_of(n, -1);
  Regions subtours;
  for (int first = 0; first < n; ++first) {
    if (subtour_of[first] >= 0) continue;
    std::vector<int>& members = subtours.emplace_back();
    for (int city = first, behind = links[first][0]; subtour_of[city] < 0;) {
      subtour_of[city] = static_cast<int>(subtours.size()) - 1;
      members.push_back(city);
      behind = std::exchange(city, other(links[city], behind));
    }
  }
  const auto is_smaller = [](const auto& a, const auto& b) { return a.size() - 1 < b.size() - 1; };
  for (size_t left = subtours.size(); left > 1; --left) {
    // An emptied subtour's size less one wraps round, so it is never the smallest again.
    const std::vector<int> members =
        std::exchange(*std::min_element(subtours.begin(), subtours.end(), is_smaller), {});
    Patch best;
    const auto consider = [&](int from, int to, Cost cost) {
      if (subtour_of[to] != subtour_of[from]) best.consider(problem, links, from, to, cost);
    };
    for (int from : members) {
      for (const auto [cost, to] : problem.candidates[from]) consider(from, to, cost);
    }
    for (auto from = members.begin(); best.a < 0; ++from) {
      if (problem.fixed[*from][1] >= 0) continue;
      for (int to = 0; to < n; ++to) consider(*from, to, problem.cost(*from, to));
    }
    replace(links[best.a], best.b, best.c);
    replace(links[best.b], best.a, best.d);
    replace(links[best.c], best.d, best.a);
    replace(links[best.d], best.c, best.b);
    const int joined = subtour_of[best.c];
    for (int city : members) subtour_of[city] = joined;
    subtours[joined].insert(subtours[joined].end(), members.begin(), members.end());
  }
}

}  // namespace

Regions partition(const Problem& problem, const Order& tour, const std::vector<int>& cities, int count,
                  double angle) {
  // The gap goes with an end of the path that is free to move.
  int free_end = problem.gap;
  if (problem.gap >= 0) {
    const size_t place = std::find(tour.begin(), tour.end(), problem.gap) - tour.begin();
    free_end = tour[(place + 1) % tour.size()];
    if (problem.is_fixed(problem.gap, free_end)) free_end = tour[(place + tour.size() - 1) % tour.size()];
  }
  const std::vector<Point>& points = problem.cities().points();
  const Point& origin = points[cities[cities.size() / 2]];
  const double cosine = std::cos(angle), sine = std::sin(angle);
  std::vector<Site> sites;
  sites.reserve(cities.size());
  for (int city : cities) {
    const Point& point = points[city == problem.gap ? free_end : city];
    const double x = point[0] - origin[0], y = point[1] - origin[1], z = point[2] - origin[2];
    sites.push_back({{float(cosine * x - sine * y), float(sine * x + cosine * y), float(z)}, city});
  }
  Regions regions;
  split(sites.data(), sites.data() + sites.size(), count, regions);
  // In the problem's own order, neighbours stay close in memory.
  const std::vector<int> region_of = region_of_each(problem.size(), regions);
  for (std::vector<int>& region : regions) region.clear();
  for (int city = 0; city < problem.size(); ++city) {
    if (region_of[city] >= 0) regions[region_of[city]].push_back(city);
  }
  return regions;
}

std::vector<int> near_borders(const Problem& problem, const Regions& regions, size_t count) {
  const std::vector<int> region_of = region_of_each(problem.size(), regions);
  std::vector<int> seeds;
  for (int city = 0; city < problem.size(); ++city) {
    for (const auto [cost, to] : problem.candidates[city]) {
      if (to != problem.gap && region_of[to] != region_of[city]) seeds.push_back(city);
    }
  }
  return grow(problem, seeds, count);
}

std::vector<int> near_voids(const Problem& problem, const Order& tour, size_t most) {
  const int n = problem.size();
  std::vector<std::pair<Cost, int>> reaches(n);
  for (int i = 0; i < n; ++i) {
    const int city = tour[i];
    const int behind = tour[i ? i - 1 : n - 1], ahead = tour[i + 1 < n ? i + 1 : 0];
    Cost reach = 2 * std::max(problem.cost(city, behind), problem.cost(city, ahead));
    for (const Candidate& candidate : problem.candidates[city]) reach = std::max(reach, candidate.cost);
    reaches[city] = {-reach, city};
  }
  std::nth_element(reaches.begin(), reaches.begin() + n / 2, reaches.end());
  const Cost threshold = reaches[n / 2].first * 5 / 2;
  constexpr size_t growth = 3;
  std::nth_element(reaches.begin(), reaches.begin() + most / growth, reaches.begin() + n / 2);
  std::vector<int> seeds;
  for (size_t i = 0; i < most / growth; ++i) {
    if (reaches[i].first < threshold) seeds.push_back(reaches[i].second);
  }
  std::sort(seeds.begin(), seeds.end());
  return grow(problem, seeds, growth * seeds.size());
}

std::vector<int> border_crossings(const Order& tour, const Regions& regions) {
  const std::vector<int> region_of = region_of_each(static_cast<int>(tour.size()), regions);
  std::vector<int> ends;
  int behind = tour.back();
  for (int city : tour) {
    if (region_of[city] != region_of[behind]) ends.insert(ends.end(), {behind, city});
    behind = city;
  }
  return ends;
}

Order improve_regions(const Problem& problem, Order tour, const Regions& regions, int threads,
                      const Deadline& deadline, const Improver& improve) {
  const std::vector<int> region_of = region_of_each(problem.size(), regions);
  std::vector<int> local(problem.size());
  for (const std::vector<int>& region : regions) {
    for (size_t i = 0; i < region.size(); ++i) local[region[i]] = static_cast<int>(i);
  }
  std::vector<Order> tours(regions.size());
  for (int city : tour) {
    if (region_of[city] >= 0) tours[region_of[city]].push_back(local[city]);
  }
  Links links = links_of(tour);

  parallel_for(static_cast<int>(regions.size()), threads, [&](int region, int) {
    if (deadline.passed()) return;
    const std::vector<int>& members = regions[region];
    Problem part = problem.subset(members);
    part.candidates = Candidates(part.size(), problem.candidates.width());
    for (int i = 0; i < part.size(); ++i) {
      for (const auto [cost, to] : problem.candidates[members[i]]) {
        if (region_of[to] == region) part.candidates.add(i, {cost, local[to]});
      }
    }
    const Links before = links_of(tours[region]);
    for (int i = 0; i < part.size(); ++i) {
      for (int to : before[i]) {
        const bool is_free =
            holds(links[members[i]], members[to]) && !problem.is_fixed(members[i], members[to]);
        if (!is_free) replace(part.fixed[i], -1, to);
      }
    }
    const Links after = links_of(improve(part, std::move(tours[region]), region));
    for (int i = 0; i < part.size(); ++i) {
      Link& link = links[members[i]];
      for (int to : before[i]) {
        if (!part.is_fixed(i, to)) replace(link, members[to], -1);
      }
      for (int to : after[i]) {
        if (!part.is_fixed(i, to)) replace(link, -1, members[to]);
      }
    }
  });

  join_subtours(problem, links);
  Order joined = order_of(links);
  return problem.cost(joined) <= problem.cost(tour) ? joined : tour;
}

}  // namespace ptr_fast::tsp
