// One instance's tour as the network decodes it: first whole, then region by region.
#pragma once

#include <memory>

#include "tsp/layout.h"
#include "tsp/regions.h"
#include "tsp/rounds.h"

namespace ptr_fast::tsp {

class NetworkTour {
 public:
  static constexpr int kFavourites = 6, kCandidatesForPolish = 12;
  using Decodings = std::vector<std::shared_ptr<Decoding>>;

  // Past the deadline, the whole decoding and write_candidates throw OutOfTime.
  NetworkTour(const Cities& cities, Route route, uint64_t seed, const Deadline& deadline);
  NetworkTour(const NetworkTour&) = delete;

  const std::shared_ptr<Decoding>& whole() const { return whole_; }
  // Keeps each city's best edges, given the logits of the whole decoding's first round.
  void note_favourites(const float* logits);
  // Takes the whole decoding's tour. Greedy edges finish it if the network has not.
  void take_whole(double seconds);

  // Cuts the cities into regions of about `size`, along new borders. In each, the `share` of the tour's edges
  // that the network first liked least, give or take `noise` in their logits, are to be decoded again.
  void plan_sweep(int size, double share, double noise);
  // The same for regions that lie along the `count` edges that look worst: long, unliked and seldom tried.
  // Most of a decoding's excess is in the few edges that its last rounds had to take.
  void plan_repairs(int count, int size, double share, double noise);
  // The next planned regions, with about `rows` open cities in all; none when there are no more.
  Decodings next_regions(int rows);
  // Takes what is shorter in those regions' decodings, and says whether anything was.
  bool take_regions();

  int city_count() const { return city_count_; }
  Order order() const { return layout_.to_caller(tour_); }
  // Writes [cities, kCandidatesForPolish] in the caller's numbers, into an array that is full of -1.
  void write_candidates(int64_t* lists, int threads) const;

 private:
  struct Favourite {
    int city = -1;
    float logit = 0;
  };
  struct Region {
    std::vector<int> cities;  // ascending
    double share, noise;
  };
  struct Part {
    std::vector<int> cities;  // in the tour's order
    std::shared_ptr<Decoding> decoding;
  };

  float logit_of(int a, int b) const;
  std::vector<int> along(int from, int to, size_t size) const;
  Part open(const Region& plan);
  void set_tour(Order tour);

  const int city_count_;
  const Route route_;
  const Layout layout_;
  const Problem problem_;
  const Deadline deadline_;
  Random random_;
  std::shared_ptr<Decoding> whole_;
  std::vector<std::array<Favourite, kFavourites>> favourites_;
  Order tour_;
  std::vector<int> place_;       // of each city in the tour
  std::vector<Region> regions_;  // planned, and yet to be opened
  std::vector<Part> parts_;
  std::vector<int> repairs_;  // how often each city has been the end of such an edge
};

}  // namespace ptr_fast::tsp
