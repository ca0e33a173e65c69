// Edge assembly crossover (Nagata and Kobayashi), in its local form: a child is its first parent with one
// alternating cycle of edges exchanged for the second parent's, and the subtours this leaves patched
// together.
#pragma once

#include "tsp/problem.h"
#include "tsp/runtime.h"

namespace ptr_fast::tsp {

// The edges that turn a tour into another. An edge may stand in both lists.
struct Change {
  std::vector<Link> removed, added;
  // The cities whose links change, and what they become.
  std::vector<std::pair<int, Link>> links;
  Cost gain = 0;

  void clear();
};

struct Individual {
  Individual() = default;
  Individual(const Problem& problem, const Order& tour) : links(links_of(tour)), cost(problem.cost(tour)) {}

  // Brings order and places up to date with links.
  void index();
  void apply(const Change& change);

  Links links;
  Cost cost = 0;
  Order order;
  std::vector<int> places;
  bool is_indexed = false;
};

// Scratch space for one thread.
class Crossover {
 public:
  explicit Crossover(const Problem& problem);

  // Returns the number of cities where the parents differ. `first` must be indexed.
  int set_parents(const Individual& first, const Individual& second);
  // The next child of these parents, or null when they have no more. It has no gain if it is of no use.
  const Change* next_child(Random& random);

 private:
  // Places first..last of the first parent's order, which may wrap round.
  struct Segment {
    int first, last, subtour;
  };
  struct Walk {
    // Edges of each parent that the other lacks and no cycle has used.
    std::array<Link, 2> unused;
    // Where the trail last left this city by an edge of each parent.
    std::array<int, 2> step;
    int parents = -1;
  };

  Walk& walk_at(int city);
  bool trace_cycle(Random& random);
  void find_subtours();
  bool patch_smallest_subtour();
  int segment_of(int city) const;
  void remove(int a, int b);
  void add(int a, int b);

  const Problem& problem_;
  const int n_;
  const Individual *first_ = nullptr, *second_ = nullptr;
  int parents_ = 0, differences_ = 0;
  std::vector<int> differing_;
  std::vector<Walk> walks_;
  std::vector<int> trail_, cycle_;

  Links links_;
  Change child_;
  std::vector<int> cuts_, segment_at_end_;
  std::vector<Segment> segments_;
  std::vector<int> subtour_sizes_, members_;
  std::vector<char> is_member_;
};

}  // namespace ptr_fast::tsp
