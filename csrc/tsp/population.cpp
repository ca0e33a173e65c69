#include "tsp/population.h"

#include <cmath>

namespace ptr_fast::tsp {
namespace {

constexpr int kChildren = 24;

bool is_shorter(const Individual& a, const Individual& b) { return a.cost < b.cost; }

}  // namespace

int EdgeCounts::get(Link edge) const {
  const auto [low, high] = std::minmax(edge[0], edge[1]);
  for (const Entry& entry : counts_[low]) {
    if (entry.city == high) return entry.count;
  }
  return 0;
}

void EdgeCounts::change(Link edge, int by) {
  const auto [low, high] = std::minmax(edge[0], edge[1]);
  for (Entry& entry : counts_[low]) {
    if (entry.city != high) continue;
    entry.count += by;
    return;
  }
  counts_[low].push_back({high, by});
}

void EdgeCounts::change(const Links& tour, int by) {
  for (int city = 0; city < static_cast<int>(tour.size()); ++city) {
    for (int to : tour[city]) {
      if (to > city) change({city, to}, by);
    }
  }
}

Population::Population(const Problem& problem, std::vector<Individual> tours, int threads)
    : tours_(std::move(tours)),
      crossovers_(std::min(threads, size()), Crossover(problem)),
      changes_(tours_.size()),
      counts_(problem.size()),
      entropy_(tours_.size() + 2) {
  for (const Individual& tour : tours_) counts_.change(tour.links, 1);
  for (size_t count = 1; count < entropy_.size(); ++count) {
    const double fraction = static_cast<double>(count) / size();
    entropy_[count] = -fraction * std::log(fraction);
  }
}

const Individual& Population::shortest() const {
  return *std::min_element(tours_.begin(), tours_.end(), is_shorter);
}

void Population::distil(Random& random, const Deadline& deadline) {
  std::sort(tours_.begin(), tours_.end(), is_shorter);
  Individual& best = tours_[0];
  Crossover& crossover = crossovers_[0];
  for (int index = 1, idle = 0; idle < size() - 1 && !deadline.passed(); index = index % (size() - 1) + 1) {
    best.index();
    crossover.set_parents(best, tours_[index]);
    const Change* child = crossover.next_child(random);
    while (child && child->gain <= 0 && !deadline.passed()) child = crossover.next_child(random);
    const bool improves = child && child->gain > 0;
    if (improves) adopt(best, *child);
    idle = improves ? 0 : idle + 1;
  }
}

void Population::adopt(Individual& tour, const Change& change) {
  for (const Link& edge : change.removed) counts_.change(edge, -1);
  for (const Link& edge : change.added) counts_.change(edge, 1);
  tour.apply(change);
}

// Gain for each bit of variety lost. Taking the shortest child instead would make the tours agree too soon.
double Population::merit(const Change& change) const {
  double lost = 0;
  for (const Link& edge : change.removed) {
    const int count = counts_.get(edge);
    if (count > 0) lost += entropy_[count] - entropy_[count - 1];
  }
  for (const Link& edge : change.added) {
    const int count = counts_.get(edge);
    lost += entropy_[count] - entropy_[count + 1];
  }
  return static_cast<double>(change.gain) / std::max(lost, 1e-7);
}

int Population::breed(Random& random, const Deadline& deadline) {
  random.shuffle(tours_);
  const Random generation(random.next());
  std::atomic<int64_t> differences{0};
  // No tour changes until all have chosen, so the threads' timing decides nothing.
  parallel_for(size(), static_cast<int>(crossovers_.size()), [&](int index, int worker) {
    changes_[index].clear();
    if (deadline.passed()) return;
    Crossover& crossover = crossovers_[worker];
    Random stream = generation.stream(index);
    Individual &first = tours_[index], &second = tours_[(index + 1) % size()];
    first.index();
    const int differing = crossover.set_parents(first, second);
    differences += differing;
    double best = 0;
    for (int count = 0; count < kChildren; ++count) {
      const Change* child = crossover.next_child(stream);
      if (!child) break;
      const bool is_copy =
          first.cost - child->gain == second.cost && 2 * static_cast<int>(child->added.size()) >= differing;
      if (child->gain <= 0 || is_copy) continue;
      if (const double value = merit(*child); value > best) {
        best = value;
        changes_[index] = *child;
      }
    }
  });
  diversity_ = static_cast<double>(differences) / size();
  int replaced = 0;
  for (int index = 0; index < size(); ++index) {
    const Change& change = changes_[index];
    if (change.gain <= 0) continue;
    adopt(tours_[index], change);
    ++replaced;
  }
  return replaced;
}

}  // namespace ptr_fast::tsp
