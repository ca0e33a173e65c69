// Lin-Kernighan search by chained 3-opt steps, with double-bridge kicks.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "tsp/problem.h"
#include "tsp/runtime.h"
#include "tsp/tour.h"

namespace ptr_fast::tsp {

template <class Tour>
class LinKernighan {
 public:
  LinKernighan(const Problem& problem, Order order, int depth = 8)
      : problem_(problem),
        n_(problem.size()),
        depth_(depth),
        tour_(std::move(order)),
        is_queued_(n_),
        added_(n_, {-1, -1}) {}

  Order order() const { return tour_.order(); }

  // Improves the tour around these cities, and around whatever that changes, until nothing helps.
  void descend(const std::vector<int>& cities, const Deadline& deadline = {}) {
    for (int city : cities) enqueue(city);
    for (int count = 0; head_ < queue_.size() && (count % 16 || !deadline.passed()); ++count) {
      improve_next();
      journal_.clear();
    }
  }

  // Each kick disturbs one place, descends from there, and is taken back if the tour got longer.
  void kick(int64_t kicks, Random& random, const Deadline& deadline = {}) {
    for (int64_t count = 0; count < kicks && (count % 8 || !deadline.passed()); ++count) {
      Cost gain = double_bridge(random);
      while (head_ < queue_.size()) gain += improve_next();
      if (gain < 0) undo_to(0);
      journal_.clear();
    }
  }

 private:
  // The 2-opt move from a-b ... c-d to a-c ... b-d.
  struct Flip {
    int a, b, c, d;
  };
  // Removes t1-t2, t3-t4 and t5-t6; adds t2-t3, t4-t5 and t6-t1. A 2-opt step has no t5.
  struct Step {
    enum Shape { kTwoFlips, kReverseBoth, kSwapBoth } shape = kTwoFlips;
    int t3 = -1, t4 = -1, t5 = -1, t6 = -1;
    Cost gain = 0;
    bool closes = false;
  };

  void enqueue(int city) {
    if (!std::exchange(is_queued_[city], true)) queue_.push_back(city);
  }

  Cost improve_next() {
    const int city = queue_[head_++];
    is_queued_[city] = false;
    if (2 * head_ >= queue_.size()) queue_.erase(queue_.begin(), queue_.begin() + std::exchange(head_, 0));
    for (int to : {tour_.next(city), tour_.previous(city)}) {
      if (problem_.is_fixed(city, to)) continue;
      if (const Cost gain = chain(to, city)) return gain;
    }
    return 0;
  }

  void apply(const Flip& flip) {
    if (tour_.next(flip.a) == flip.b) {
      tour_.reverse(flip.b, flip.c);
    } else {
      tour_.reverse(flip.c, flip.b);
    }
  }

  void flip(int a, int b, int c, int d) {
    if (b == c || a == d) return;
    apply(journal_.emplace_back(Flip{a, b, c, d}));
  }

  void undo_to(size_t size) {
    for (; journal_.size() > size; journal_.pop_back()) {
      const auto [a, b, c, d] = journal_.back();
      apply({a, c, b, d});
    }
  }

  // Breaks t1-t2 and takes the most promising step again and again, until closing the tour gains something.
  Cost chain(int t1, int t2) {
    const size_t start = journal_.size();
    Step step;
    step.gain = problem_.cost(t1, t2);
    touched_.clear();
    for (int level = 1; !step.closes; ++level) {
      step = tour_.next(t1) == t2 ? best_step<true>(t1, t2, step.gain) : best_step<false>(t1, t2, step.gain);
      if (step.t3 < 0 || (level == depth_ && !step.closes)) break;
      take(t1, t2, step);
      remember(t2, step.t3);
      if (step.t5 >= 0) remember(step.t4, step.t5);
      t2 = step.t6;
    }
    for (int city : touched_) added_[city] = {-1, -1};
    if (!step.closes) {
      undo_to(start);
      return 0;
    }
    for (int city : touched_) enqueue(city);
    enqueue(t2);
    enqueue(t1);
    return step.gain;
  }

  void remember(int a, int b) {
    join(added_, a, b);
    touched_.push_back(a);
    touched_.push_back(b);
  }

  void take(int t1, int t2, const Step& step) {
    const int t3 = step.t3, t4 = step.t4, t5 = step.t5, t6 = step.t6;
    if (step.shape == Step::kTwoFlips) {
      flip(t1, t2, t4, t3);
      if (t5 >= 0) flip(t1, t4, t6, t5);
    } else {
      // Both start from t1 [t2 .. ] [ .. t3] t4, cut between t5 and t6, and reverse each part.
      const auto [left, right] = step.shape == Step::kSwapBoth ? std::pair(t5, t6) : std::pair(t6, t5);
      flip(t1, t2, left, right);
      flip(t2, right, t3, t4);
      if (step.shape == Step::kSwapBoth) flip(t1, t5, t6, t4);
    }
  }

  // The first step that closes with a gain, or else the one that leaves the most to spend.
  template <bool kForward>
  Step best_step(int t1, int t2, Cost gain) const {
    const auto after = [&](int city) { return kForward ? tour_.next(city) : tour_.previous(city); };
    const auto before = [&](int city) { return kForward ? tour_.previous(city) : tour_.next(city); };
    const int origin = tour_.place(t2);
    const auto rank = [&](int city) {
      return static_cast<unsigned>(kForward ? tour_.place(city) - origin : origin - tour_.place(city));
    };
    Step best;
    const auto closes = [&](typename Step::Shape shape, int t3, int t4, int t5, int t6, Cost left) {
      if (problem_.is_fixed(t5, t6)) return false;
      left += problem_.cost(t5, t6);
      const Cost closed = left - problem_.cost(t6, t1);
      if (closed > 0) {
        best = {shape, t3, t4, t5, t6, closed, true};
      } else if (left > best.gain && !holds(added_[t5], t6)) {
        best = {shape, t3, t4, t5, t6, left, false};
      }
      return closed > 0;
    };
    const int after_t2 = after(t2);
    for (const auto [cost23, t3] : problem_.candidates[t2]) {
      if (cost23 >= gain) break;
      if (t3 == t1 || t3 == after_t2) continue;
      const unsigned rank3 = rank(t3);
      if (const int t4 = before(t3); !problem_.is_fixed(t3, t4)) {
        const Cost left = gain - cost23 + problem_.cost(t3, t4);
        const Cost closed = left - problem_.cost(t4, t1);
        if (closed > 0) return {Step::kTwoFlips, t3, t4, -1, t4, closed, true};
        for (const auto [cost45, t5] : problem_.candidates[t4]) {
          if (cost45 >= left) break;
          if (t5 == t3 || t5 == t1) continue;
          const int t6 = rank(t5) < rank3 ? after(t5) : before(t5);
          if (t6 != t4 && closes(Step::kTwoFlips, t3, t4, t5, t6, left - cost45)) return best;
        }
      }
      if (const int t4 = after(t3); t4 != t1 && !problem_.is_fixed(t3, t4)) {
        const Cost left = gain - cost23 + problem_.cost(t3, t4);
        for (const auto [cost45, t5] : problem_.candidates[t4]) {
          if (cost45 >= left) break;
          if (rank(t5) >= rank3) continue;
          if (closes(Step::kSwapBoth, t3, t4, t5, after(t5), left - cost45)) return best;
          if (t5 != t2 && closes(Step::kReverseBoth, t3, t4, t5, before(t5), left - cost45)) return best;
        }
      }
    }
    return best;
  }

  // Cuts four edges a short random walk apart, and turns the tour A B C D into A D C B.
  Cost double_bridge(Random& random) {
    constexpr int kWalk = 5;
    std::array<int, 4> last;
    int found = 0, city = random.below(n_);
    for (int tries = 0; found < 4; ++tries) {
      if (tries == 16) return 0;
      for (int i = 0; i < kWalk; ++i) {
        const auto list = problem_.candidates[city];
        const int choice = random.below(list.size() + 1);
        city = choice < list.size() ? list.first[choice].city : tour_.next(city);
      }
      const bool is_new = std::find(last.begin(), last.begin() + found, city) == last.begin() + found;
      if (is_new && !problem_.is_fixed(city, tour_.next(city))) last[found++] = city;
    }
    std::sort(last.begin(), last.end(), [&](int a, int b) { return tour_.place(a) < tour_.place(b); });
    std::array<int, 4> first;
    for (int i = 0; i < 4; ++i) first[i] = tour_.next(last[i]);
    Cost gain = 0;
    for (int i = 0; i < 4; ++i) {
      gain += problem_.cost(last[i], first[i]) - problem_.cost(last[i], first[(i + 2) % 4]);
      enqueue(last[i]);
      enqueue(first[i]);
    }
    flip(last[0], first[0], last[2], first[2]);
    flip(first[1], last[1], last[3], first[3]);
    flip(last[0], last[2], first[2], first[0]);
    return gain;
  }

  const Problem& problem_;
  const int n_, depth_;
  Tour tour_;
  std::vector<int> queue_;
  size_t head_ = 0;
  std::vector<char> is_queued_;
  std::vector<Flip> journal_;
  // The edges that the current chain has added, and their ends.
  Links added_;
  std::vector<int> touched_;
};

inline Order descend(const Problem& problem, Order tour, const Deadline& deadline) {
  LinKernighan<ArrayTour> search(problem, std::move(tour));
  search.descend(all_cities(problem.size()), deadline);
  return search.order();
}

}  // namespace ptr_fast::tsp
