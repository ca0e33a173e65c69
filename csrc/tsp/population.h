// Tours that improve by crossover until they agree.
#pragma once

#include "tsp/crossover.h"

namespace ptr_fast::tsp {

// How many tours hold each edge.
class EdgeCounts {
 public:
  explicit EdgeCounts(int cities) : counts_(cities) {}

  int get(Link edge) const;
  void change(Link edge, int by);
  void change(const Links& tour, int by);

 private:
  struct Entry {
    int city, count;
  };
  // An edge is listed under its lower city.
  std::vector<std::vector<Entry>> counts_;
};

class Population {
 public:
  Population(const Problem& problem, std::vector<Individual> tours, int threads);

  // Crosses each tour with another, and replaces it with its best child. Returns how many were replaced.
  int breed(Random& random, const Deadline& deadline);
  // Passes every improvement that the others offer on to the shortest tour: a quick way to finish.
  void distil(Random& random, const Deadline& deadline);

  int size() const { return static_cast<int>(tours_.size()); }
  const Individual& shortest() const;
  // The mean number of cities where two tours differed in the last generation.
  double diversity() const { return diversity_; }

 private:
  void adopt(Individual& tour, const Change& change);
  double merit(const Change& change) const;

  std::vector<Individual> tours_;
  std::vector<Crossover> crossovers_;
  std::vector<Change> changes_;
  EdgeCounts counts_;
  // -x log x, for x the fraction of tours that hold an edge.
  std::vector<double> entropy_;
  double diversity_ = 0;
};

}  // namespace ptr_fast::tsp
