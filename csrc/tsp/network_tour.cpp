#include "tsp/network_tour.h"

#include <queue>
#include <unordered_set>

#include "tsp/greedy.h"
#include "tsp/neighbours.h"
#include "tsp/recombine.h"

namespace ptr_fast::tsp {
namespace {

constexpr float kUnlikedLogit = -8;

std::vector<int> places_in(const Order& order) {
  std::vector<int> place(order.size());
  for (size_t i = 0; i < order.size(); ++i) place[order[i]] = static_cast<int>(i);
  return place;
}

}  // namespace

NetworkTour::NetworkTour(const Cities& cities, Route route, uint64_t seed, const Deadline& deadline)
    : city_count_(cities.size()),
      route_(std::move(route)),
      layout_(cities, route_),
      problem_(layout_.problem()),
      deadline_(deadline),
      random_(seed),
      whole_(std::make_shared<Decoding>(problem_, Random(random_.next()), deadline)),
      favourites_(problem_.size()),
      repairs_(problem_.size()) {
  set_tour(order_of(problem_.fixed));
}

void NetworkTour::set_tour(Order tour) {
  tour_ = std::move(tour);
  place_ = places_in(tour_);
}

void NetworkTour::note_favourites(const float* logits) {
  for (int row = 0; row < whole_->open_count(); ++row) {
    auto& favourites = favourites_[whole_->city(row)];
    const auto ranked = whole_->ranked(row, logits);
    for (int i = 0; i < kFavourites && ranked[i].row >= 0; ++i)
      favourites[i] = {whole_->city(ranked[i].row), ranked[i].logit};
  }
}

void NetworkTour::take_whole(double seconds) {
  if (whole_->open_count() == 0) return set_tour(whole_->order());
  Problem rest = problem_;
  rest.fixed = whole_->links();
  rest.candidates = Candidates(rest.size(), 0);
  set_tour(greedy_tour(rest, {now() + seconds}));
}

void NetworkTour::plan_sweep(int size, double share, double noise) {
  // The gap is the last city, and stays out: a path keeps its ends.
  const int n = problem_.size() - (problem_.gap >= 0);
  const int count = std::max(1, static_cast<int>(n / (size * (0.8 + 0.4 * random_.uniform())) + 0.5));
  for (auto& region : partition(problem_, tour_, all_cities(n), count, 6.283185307179586 * random_.uniform()))
    regions_.push_back({std::move(region), share, noise});
}

void NetworkTour::plan_repairs(int count, int size, double share, double noise) {
  const int n = problem_.size();
  std::vector<std::pair<double, int>> edges;  // each by the place of its first city
  for (int place = 0; place < n; ++place) {
    const int from = tour_[place], to = tour_[(place + 1) % n];
    if (problem_.is_fixed(from, to) || from == problem_.gap || to == problem_.gap) continue;
    const double doubt = 1 / (1 + std::exp(logit_of(from, to) + 1));
    const int tries = 1 + std::min(repairs_[from], repairs_[to]);
    edges.emplace_back(-doubt * problem_.cost(from, to) / std::sqrt(tries), place);
  }
  count = std::clamp(count, 0, static_cast<int>(edges.size()));
  std::partial_sort(edges.begin(), edges.begin() + count, edges.end());
  // Regions are opened from the back, so the worst comes last.
  while (count-- > 0) {
    const int from = tour_[edges[count].second], to = tour_[(edges[count].second + 1) % n];
    ++repairs_[from], ++repairs_[to];
    regions_.push_back({along(from, to, size * (0.6 + 0.8 * random_.uniform())), share, noise});
  }
}

// Grows from the edge's ends, by favourites and along the tour, always taking the city nearest to the edge.
std::vector<int> NetworkTour::along(int from, int to, size_t size) const {
  const std::vector<Point>& points = problem_.cities().points();
  const double span = squared_distance(points[from], points[to]);
  std::priority_queue<std::pair<double, int>> queue;
  std::unordered_set<int> seen;
  const auto reach = [&](int city) {
    if (city < 0 || city == problem_.gap || !seen.insert(city).second) return;
    const double a = squared_distance(points[city], points[from]),
                 b = squared_distance(points[city], points[to]);
    const double foot = span > 0 ? std::clamp((a - b + span) / (2 * span), 0.0, 1.0) : 0;
    queue.emplace(foot * (1 - foot) * span - (1 - foot) * a - foot * b, city);
  };
  reach(from), reach(to);
  std::vector<int> cities;
  for (const int n = problem_.size(); cities.size() < size && !queue.empty();) {
    const int city = cities.emplace_back(queue.top().second);
    queue.pop();
    for (const Favourite& favourite : favourites_[city]) reach(favourite.city);
    reach(tour_[(place_[city] + 1) % n]), reach(tour_[(place_[city] + n - 1) % n]);
  }
  std::sort(cities.begin(), cities.end());
  return cities;
}

float NetworkTour::logit_of(int a, int b) const {
  float logit = kUnlikedLogit;
  for (const auto& [from, to] : {std::pair(a, b), std::pair(b, a)}) {
    for (const Favourite& favourite : favourites_[from]) {
      if (favourite.city == to) logit = std::max(logit, favourite.logit);
    }
  }
  return logit;
}

NetworkTour::Part NetworkTour::open(const Region& plan) {
  const std::vector<int>& region = plan.cities;
  const int n = problem_.size();
  std::vector<std::pair<double, int>> edges;  // each by the place of its first city
  for (int from : region) {
    const int to = tour_[(place_[from] + 1) % n];
    if (problem_.is_fixed(from, to) || !std::binary_search(region.begin(), region.end(), to)) continue;
    edges.emplace_back(logit_of(from, to) + plan.noise * (2 * random_.uniform() - 1), place_[from]);
  }
  std::sort(edges.begin(), edges.end());
  edges.resize(std::min(edges.size(), static_cast<size_t>(std::ceil(plan.share * edges.size()))));
  std::vector<int> freed, places;
  for (const auto& [liking, place] : edges) {
    freed.push_back(place);
    places.insert(places.end(), {place, (place + 1) % n});
  }
  std::sort(freed.begin(), freed.end());
  std::sort(places.begin(), places.end());
  places.erase(std::unique(places.begin(), places.end()), places.end());
  const int count = static_cast<int>(places.size());
  if (count < 4) return {};

  // What lies between two of these cities along the tour is a freed edge, or else stands as one fixed edge.
  Part part;
  for (int place : places) part.cities.push_back(tour_[place]);
  Problem problem = problem_.subset(part.cities);
  for (int i = 0; i < count; ++i) {
    if (!std::binary_search(freed.begin(), freed.end(), places[i])) join(problem.fixed, i, (i + 1) % count);
  }
  part.decoding = std::make_shared<Decoding>(std::move(problem), Random(random_.next()));
  return part;
}

NetworkTour::Decodings NetworkTour::next_regions(int rows) {
  parts_.clear();
  Decodings decodings;
  for (; rows > 0 && !regions_.empty(); regions_.pop_back()) {
    Part part = open(regions_.back());
    if (!part.decoding) continue;
    rows -= part.decoding->open_count();
    decodings.push_back(part.decoding);
    parts_.push_back(std::move(part));
  }
  return decodings;
}

// One region's change can make another's split the tour, so each is tried on the tour as it then stands. To
// keep that cheap, it is the tour through these regions' cities alone.
bool NetworkTour::take_regions() {
  bool gained = false;
  std::vector<int> places;
  for (const Part& part : parts_) {
    for (int city : part.cities) places.push_back(place_[city]);
  }
  std::sort(places.begin(), places.end());
  places.erase(std::unique(places.begin(), places.end()), places.end());
  std::vector<int> short_place = all_cities(static_cast<int>(places.size()));
  Links short_tour = links_of(short_place), tour = links_of(tour_);
  const auto renumber = [](std::vector<Exchange>& exchanges, const auto& number_of) {
    for (Exchange& exchange : exchanges) {
      for (int& city : exchange.cities) city = number_of(city);
    }
  };
  for (const Part& part : parts_) {
    if (part.decoding->open_count() > 0) continue;
    const Problem& problem = part.decoding->problem();
    std::vector<Exchange> exchanges =
        exchanges_between(problem, links_of(all_cities(problem.size())), links_of(part.decoding->order()));
    renumber(exchanges, [&](int i) {
      return static_cast<int>(std::lower_bound(places.begin(), places.end(), place_[part.cities[i]]) -
                              places.begin());
    });
    // Regions of different sweeps overlap, so an edge may be gone already.
    const auto is_stale = [&](const Exchange& exchange) {
      for (size_t i = 0; i < exchange.cities.size(); i += 2) {
        if (!holds(short_tour[exchange.cities[i]], exchange.cities[i + 1])) return true;
      }
      return false;
    };
    exchanges.erase(std::remove_if(exchanges.begin(), exchanges.end(), is_stale), exchanges.end());
    exchanges = best_exchanges(std::move(exchanges), short_place);
    if (exchanges.empty()) continue;
    gained = true;
    make(exchanges, short_tour);
    short_place = places_in(order_of(short_tour));
    renumber(exchanges, [&](int i) { return tour_[places[i]]; });
    make(exchanges, tour);
  }
  parts_.clear();
  set_tour(order_of(tour));
  return gained;
}

// The network seldom likes a long edge, yet some must join the clusters: quadrant neighbours supply those.
void NetworkTour::write_candidates(int64_t* lists, int threads) const {
  const Candidates near =
      with_ways_back(problem_, find_neighbours(problem_, 6, threads, deadline_), 2, deadline_);
  deadline_.check();
  for (int city = 0; city < problem_.size(); ++city) {
    if (city == problem_.gap) continue;
    int64_t *list = lists + size_t(layout_.to_caller(city)) * kCandidatesForPolish, *end = list;
    const auto add = [&](int to) {
      if (to < 0 || to == problem_.gap || end == list + kCandidatesForPolish) return;
      if (std::find(list, end, layout_.to_caller(to)) == end) *end++ = layout_.to_caller(to);
    };
    for (const Favourite& favourite : favourites_[city]) add(favourite.city);
    for (const Candidate& candidate : near[city]) add(candidate.city);
  }
}

}  // namespace ptr_fast::tsp
