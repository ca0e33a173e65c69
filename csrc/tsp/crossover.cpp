#include "tsp/crossover.h"

#include <utility>

#include "tsp/patch.h"

namespace ptr_fast::tsp {

void Individual::index() {
  if (std::exchange(is_indexed, true)) return;
  const int n = static_cast<int>(links.size());
  order.resize(n);
  places.resize(n);
  // Walking both ways at once lets the two chains of loads overlap.
  int ahead = 0, behind_ahead = links[0][0], back = links[0][0], behind_back = 0;
  for (int low = 0, high = n - 1; low <= high; ++low, --high) {
    places[order[low] = ahead] = low;
    places[order[high] = back] = high;
    behind_ahead = std::exchange(ahead, other(links[ahead], behind_ahead));
    behind_back = std::exchange(back, other(links[back], behind_back));
  }
}

void Individual::apply(const Change& change) {
  for (const auto& [city, link] : change.links) links[city] = link;
  cost -= change.gain;
  is_indexed = false;
}

void Change::clear() {
  links.clear();
  removed.clear();
  added.clear();
  gain = 0;
}

Crossover::Crossover(const Problem& problem)
    : problem_(problem),
      n_(problem.size()),
      differing_(n_),
      walks_(n_),
      segment_at_end_(n_),
      is_member_(n_) {}

int Crossover::set_parents(const Individual& first, const Individual& second) {
  first_ = &first;
  second_ = &second;
  links_ = first.links;
  ++parents_;
  trail_.clear();
  int count = 0;
  for (int city = 0; city < n_; ++city) {
    const Link a = first.links[city], b = second.links[city];
    differing_[count] = city;
    count += (a[0] + a[1] != b[0] + b[1]) | !holds(b, a[0]);
  }
  return differences_ = count;
}

Crossover::Walk& Crossover::walk_at(int city) {
  Walk& walk = walks_[city];
  if (std::exchange(walk.parents, parents_) != parents_) {
    const Link a = first_->links[city], b = second_->links[city];
    for (int slot = 0; slot < 2; ++slot) {
      walk.unused[0][slot] = holds(b, a[slot]) ? -1 : a[slot];
      walk.unused[1][slot] = holds(a, b[slot]) ? -1 : b[slot];
    }
    walk.step = {-1, -1};
  }
  return walk;
}

// Walks the parents' edges in turn until the trail meets itself. Edge 0 of the cycle is the first parent's.
bool Crossover::trace_cycle(Random& random) {
  if (trail_.size() == 1) trail_.clear();
  while (trail_.empty()) {
    if (differences_ == 0) return false;
    int& city = differing_[random.below(differences_)];
    if (walk_at(city).unused[0] == Link{-1, -1}) {
      city = differing_[--differences_];
    } else {
      trail_.push_back(city);
    }
  }
  for (;;) {
    const int step = static_cast<int>(trail_.size()) - 1, parent = step & 1, city = trail_.back();
    Walk& walk = walk_at(city);
    if (const int earlier = walk.step[parent]; earlier >= 0) {
      cycle_.assign(trail_.begin() + earlier + parent, trail_.end() - 1 + parent);
      for (int i = earlier; i < step; ++i) walks_[trail_[i]].step[i & 1] = -1;
      trail_.resize(earlier + 1);
      return true;
    }
    walk.step[parent] = step;
    Link& unused = walk.unused[parent];
    const int slot = unused[0] < 0 || (unused[1] >= 0 && random.next() & 1);
    const int to = std::exchange(unused[slot], -1);
    replace(walk_at(to).unused[parent], city, -1);
    trail_.push_back(to);
  }
}

void Crossover::remove(int a, int b) {
  replace(links_[a], b, -1);
  replace(links_[b], a, -1);
  child_.removed.push_back({a, b});
  child_.gain += problem_.cost(a, b);
}

void Crossover::add(int a, int b) {
  join(links_, a, b);
  child_.added.push_back({a, b});
  child_.gain -= problem_.cost(a, b);
}

const Change* Crossover::next_child(Random& random) {
  if (!trace_cycle(random)) return nullptr;
  child_.clear();
  const size_t size = cycle_.size();
  for (size_t i = 0; i < size; i += 2) remove(cycle_[i], cycle_[i + 1]);
  const Cost removed = child_.gain;
  for (size_t i = 1; i < size; i += 2) add(cycle_[i], cycle_[i + 1 < size ? i + 1 : 0]);
  // Patches can win back a little of a loss, but seldom more than an edge's worth.
  const Cost slack = std::abs(removed) / static_cast<Cost>(size / 2);
  find_subtours();
  for (size_t subtours = subtour_sizes_.size(); subtours > 1; --subtours) {
    if (child_.gain < -slack || !patch_smallest_subtour()) {
      child_.gain = 0;
      break;
    }
  }
  if (child_.gain > 0) {
    for (const Link& edge : child_.removed) {
      for (int city : edge) child_.links.emplace_back(city, links_[city]);
    }
  }
  for (const Link& edge : child_.removed) {
    for (int city : edge) links_[city] = first_->links[city];
  }
  return &child_;
}

// Works on the segments between removed edges, so that its cost does not grow with the tour.
void Crossover::find_subtours() {
  const Order& order = first_->order;
  cuts_.clear();
  for (const auto [a, b] : child_.removed) {
    const auto [low, high] = std::minmax(first_->places[a], first_->places[b]);
    cuts_.push_back(high - low == 1 ? high : 0);
  }
  std::sort(cuts_.begin(), cuts_.end());
  const int count = static_cast<int>(cuts_.size());
  segments_.resize(count);
  for (int i = 0; i < count; ++i) {
    const int next_cut = cuts_[i + 1 < count ? i + 1 : 0];
    segments_[i] = {cuts_[i], (next_cut ? next_cut : n_) - 1, -1};
    segment_at_end_[order[segments_[i].first]] = segment_at_end_[order[segments_[i].last]] = i;
  }
  subtour_sizes_.clear();
  for (int i = 0; i < count; ++i) {
    if (segments_[i].subtour >= 0) continue;
    const int subtour = static_cast<int>(subtour_sizes_.size());
    int size = 0, city = order[segments_[i].first], behind = links_[city][0];
    for (Segment* segment = &segments_[i]; segment->subtour < 0;
         segment = &segments_[segment_at_end_[city]]) {
      segment->subtour = subtour;
      size += segment->last - segment->first + (segment->last < segment->first ? n_ + 1 : 1);
      if (segment->first != segment->last) {
        const bool forward = order[segment->first] == city;
        const int exit = forward ? segment->last : segment->first;
        city = order[exit];
        behind = order[forward ? (exit ? exit : n_) - 1 : (exit + 1 < n_ ? exit + 1 : 0)];
      }
      behind = std::exchange(city, other(links_[city], behind));
    }
    subtour_sizes_.push_back(size);
  }
}

int Crossover::segment_of(int city) const {
  const auto after = std::upper_bound(cuts_.begin(), cuts_.end(), first_->places[city]);
  return static_cast<int>((after == cuts_.begin() ? cuts_.end() : after) - cuts_.begin()) - 1;
}

bool Crossover::patch_smallest_subtour() {
  const int smallest = static_cast<int>(std::min_element(subtour_sizes_.begin(), subtour_sizes_.end()) -
                                        subtour_sizes_.begin());
  members_.clear();
  const Order& order = first_->order;
  for (const auto [first, last, subtour] : segments_) {
    if (subtour != smallest) continue;
    members_.insert(members_.end(), order.begin() + first,
                    last < first ? order.end() : order.begin() + last + 1);
    if (last < first) members_.insert(members_.end(), order.begin(), order.begin() + last + 1);
  }
  for (int city : members_) is_member_[city] = true;
  Patch best;
  for (int a : members_) {
    for (const auto [cost, c] : problem_.candidates[a]) {
      if (!is_member_[c]) best.consider(problem_, links_, a, c, cost);
    }
  }
  for (int city : members_) is_member_[city] = false;
  if (best.a < 0) return false;
  remove(best.a, best.b);
  remove(best.c, best.d);
  add(best.a, best.c);
  add(best.b, best.d);
  const int joined = segments_[segment_of(best.c)].subtour;
  for (Segment& segment : segments_) {
    if (segment.subtour == smallest) segment.subtour = joined;
  }
  subtour_sizes_[joined] += std::exchange(subtour_sizes_[smallest], n_ + 1);
  return true;
}

}  // namespace ptr_fast::tsp
