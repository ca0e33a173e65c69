// What a search works on: integer costs, fixed edges and candidate edges.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tsp/cities.h"

namespace ptr_fast::tsp {

// Gains are summed in integers, so that rounding can never make a cycle of moves look like progress.
using Cost = int64_t;
using Order = std::vector<int>;
// The up to two cities joined to a city; -1 marks a free slot.
using Link = std::array<int, 2>;
using Links = std::vector<Link>;

inline bool holds(const Link& link, int city) { return (link[0] == city) | (link[1] == city); }
inline void replace(Link& link, int from, int to) { link[link[0] != from] = to; }
inline int other(const Link& link, int city) { return link[0] ^ link[1] ^ city; }
inline void join(Links& links, int a, int b) {
  replace(links[a], -1, b);
  replace(links[b], -1, a);
}

Links links_of(const Order& order);
// Every path and cycle of `links`, laid end to end.
Order order_of(const Links& links);

// Throws unless some tour holds all of these edges. Pairs with a negative city are padding.
Links links_of_edges(int n, const std::vector<Link>& edges);
bool holds_all(const Order& order, const Links& edges);
std::vector<int> all_cities(int n);

struct Candidate {
  Cost cost;
  int city;
};

// For each city, the cities that it may be joined to, cheapest first.
class Candidates {
 public:
  struct List {
    const Candidate *first, *last;
    const Candidate* begin() const { return first; }
    const Candidate* end() const { return last; }
    int size() const { return static_cast<int>(last - first); }
  };

  Candidates() = default;
  Candidates(int cities, int width) : width_(width), sizes_(cities), slots_(size_t(cities) * width) {}

  int width() const { return width_; }
  List operator[](int city) const {
    const Candidate* first = slots_.data() + size_t(city) * width_;
    return {first, first + sizes_[city]};
  }
  // Ignores a repeat, and anything past the width.
  void add(int city, Candidate candidate);

 private:
  int width_ = 0;
  std::vector<uint8_t> sizes_;
  std::vector<Candidate> slots_;
};

class Problem {
 public:
  explicit Problem(Cities cities);

  // The chosen cities, numbered from 0, with the same costs but no fixed edges or candidates.
  Problem subset(const std::vector<int>& chosen) const;
  // Keeps every cost in a table where that is quicker than computing it.
  void tabulate();

  int size() const { return size_; }
  const Cities& cities() const { return cities_; }
  bool is_fixed(int a, int b) const { return holds(fixed[a], b); }
  Cost cost(int a, int b) const {
    if (!table_.empty()) return table_[a * size_ + b];
    if (a == gap || b == gap) return 0;
    return cities_.to_integer(cities_.unrounded(a, b) * scale_);
  }
  Cost cost(const Order& order) const;

  Links fixed;
  Candidates candidates;
  // A path is a tour through one more city, which is no distance from any other.
  int gap = -1;

 private:
  Cities cities_;
  int size_;
  double scale_ = 1;
  std::vector<Cost> table_;
};

}  // namespace ptr_fast::tsp
