#include "tsp/recombine.h"

#include <utility>

namespace ptr_fast::tsp {
namespace {

void change(const Exchange& exchange, bool adds, Links& links) {
  const std::vector<int>& cities = exchange.cities;
  for (size_t i = adds; i < cities.size(); i += 2) {
    const int a = cities[i], b = cities[i + 1 < cities.size() ? i + 1 : 0];
    adds ? join(links, a, b) : (replace(links[a], b, -1), replace(links[b], a, -1));
  }
}

// A set of exchanges, tried on the tour without the cities that none of them names.
class Selection {
 public:
  Selection(std::vector<Exchange> exchanges, const std::vector<int>& place)
      : exchanges_(std::move(exchanges)), is_made_(exchanges_.size()) {
    std::vector<int> places;
    for (const Exchange& exchange : exchanges_) {
      for (int city : exchange.cities) places.push_back(place[city]);
    }
    std::sort(places.begin(), places.end());
    places.erase(std::unique(places.begin(), places.end()), places.end());
    for (Exchange& exchange : exchanges_) {
      for (int& city : exchange.cities)
        city = static_cast<int>(std::lower_bound(places.begin(), places.end(), place[city]) - places.begin());
    }
    links_ = links_of(all_cities(static_cast<int>(places.size())));
  }

  Cost gain() const { return gain_; }
  bool is_made(int i) const { return is_made_[i]; }
  bool is_one_tour() { return label_subtours(labels_) == 1; }

  void toggle(int i) {
    gain_ += worth(i);
    is_made_[i] ^= 1;
    // Moving on by one city swaps the edges that go with those that come.
    std::vector<int>& cities = exchanges_[i].cities;
    for (bool adds : {false, true}) change(exchanges_[i], adds, links_);
    std::rotate(cities.begin(), cities.begin() + 1, cities.end());
  }

  // Toggles whatever gains, the most first, together with the cheapest others that keep the tour whole.
  void improve() {
    for (int pass = 0; pass < 2; ++pass) {
      const Cost before = gain_;
      for (int i : by_worth()) {
        if (worth(i) > 0) attempt(i);
      }
      if (gain_ == before) return;
    }
  }

 private:
  Cost worth(int i) const { return is_made_[i] ? -exchanges_[i].gain : exchanges_[i].gain; }

  std::vector<int> by_worth() const {
    std::vector<int> order = all_cities(static_cast<int>(exchanges_.size()));
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return worth(a) > worth(b); });
    return order;
  }

  void attempt(int first) {
    const Cost before = gain_;
    std::vector<int> toggled{first};
    toggle(first);
    int subtours = label_subtours(labels_);
    if (subtours == 1) return;
    for (int i : by_worth()) {
      if (gain_ + worth(i) <= before && i != first) break;
      const std::vector<int>& cities = exchanges_[i].cities;
      const auto is_elsewhere = [&](int city) { return labels_[city] != labels_[cities[0]]; };
      if (i == first || std::none_of(cities.begin(), cities.end(), is_elsewhere)) continue;
      toggle(i);
      const int left = label_subtours(spare_labels_);
      if (left == 1) return;
      if (left < subtours) {
        subtours = left;
        labels_.swap(spare_labels_);
        toggled.push_back(i);
      } else {
        toggle(i);
      }
    }
    for (int i : toggled) toggle(i);
  }

  int label_subtours(std::vector<int>& labels) const {
    labels.assign(links_.size(), -1);
    int count = 0;
    for (int first = 0; first < static_cast<int>(links_.size()); ++first) {
      if (labels[first] >= 0) continue;
      for (int city = first, behind = links_[first][0]; labels[city] < 0;) {
        labels[city] = count;
        behind = std::exchange(city, other(links_[city], behind));
      }
      ++count;
    }
    return count;
  }

  std::vector<Exchange> exchanges_;
  std::vector<char> is_made_;
  Cost gain_ = 0;
  Links links_;
  std::vector<int> labels_, spare_labels_;
};

}  // namespace

std::vector<Exchange> exchanges_between(const Problem& problem, const Links& old_tour,
                                        const Links& new_tour) {
  const int n = problem.size();
  // The edges not yet walked: of the old tour alone, and of the new one alone.
  std::array<Links, 2> left{old_tour, new_tour};
  for (int city = 0; city < n; ++city) {
    for (int to : old_tour[city]) {
      if (holds(new_tour[city], to)) replace(left[0][city], to, -1), replace(left[1][city], to, -1);
    }
  }
  std::vector<Exchange> exchanges;
  std::vector<std::array<int, 2>> step_of(n, {-1, -1});  // where the walk left a city by each kind of edge
  for (int first = 0; first < n; ++first) {
    std::vector<int> walk;
    for (int city = first;;) {
      const int kind = walk.size() % 2;
      if (const int step = step_of[city][kind]; step >= 0) {
        Exchange exchange{{walk.begin() + step, walk.end()}, 0};
        for (; static_cast<int>(walk.size()) > step; walk.pop_back())
          step_of[walk.back()][(walk.size() - 1) % 2] = -1;
        std::vector<int>& cities = exchange.cities;
        std::rotate(cities.begin(), cities.begin() + kind, cities.end());
        for (size_t i = 0; i < cities.size(); ++i)
          exchange.gain += (i % 2 ? -1 : 1) * problem.cost(cities[i], cities[(i + 1) % cities.size()]);
        exchanges.push_back(std::move(exchange));
      }
      const int to = std::max(left[kind][city][0], left[kind][city][1]);
      if (to < 0) break;
      replace(left[kind][city], to, -1), replace(left[kind][to], city, -1);
      step_of[city][kind] = static_cast<int>(walk.size());
      walk.push_back(std::exchange(city, to));
    }
  }
  return exchanges;
}

std::vector<Exchange> best_exchanges(std::vector<Exchange> exchanges, const std::vector<int>& place) {
  if (exchanges.empty()) return {};
  const int count = static_cast<int>(exchanges.size());
  Selection from_old(exchanges, place), from_new = from_old;
  from_old.improve();
  for (int i = 0; i < count; ++i) from_new.toggle(i);
  const bool new_is_whole = from_new.is_one_tour();
  if (new_is_whole) from_new.improve();
  const Selection& best = new_is_whole && from_new.gain() > from_old.gain() ? from_new : from_old;
  std::vector<Exchange> kept;
  for (int i = 0; i < count; ++i) {
    if (best.is_made(i)) kept.push_back(std::move(exchanges[i]));
  }
  return kept;
}

void make(const std::vector<Exchange>& exchanges, Links& tour) {
  for (bool adds : {false, true}) {
    for (const Exchange& exchange : exchanges) change(exchange, adds, tour);
  }
}

}  // namespace ptr_fast::tsp
