// A tour that is built in rounds: a network scores the edges between the ends of its fragments, and the best
// are committed.
#pragma once

#include "tsp/fragments.h"
#include "tsp/runtime.h"

namespace ptr_fast::tsp {

// What the network reads: a row for each open city. ptr_fast.models.RoundPointer describes the arrays.
struct Graph {
  static constexpr int kCandidates = 12, kSlots = kCandidates + 1, kEdgeFeatures = 8, kCityFeatures = 5;

  int32_t* slots;        // [rows, kSlots]
  int32_t* way_back;     // [rows, kCandidates]
  int32_t* partner;      // [rows]
  float* edge_features;  // [rows, kSlots, kEdgeFeatures]
  float* city_features;  // [rows, kCityFeatures]
};

// What a round commits: `share` of the missing edges, and at least one, ranked by logit - thrift ·
// log(length); and any other whose logit is above `sure`.
struct Pace {
  double share, thrift, sure;
};

class Decoding {
 public:
  struct Choice {
    int row = -1;
    float logit = 0;
  };

  // `random` turns and mirrors the directions that the network sees. Past the deadline, describe and commit
  // throw OutOfTime, and leave the links as they were.
  Decoding(Problem problem, Random random, const Deadline& deadline = {});

  const Problem& problem() const { return problem_; }
  // The cities that lack an edge; none once a single fragment is left.
  int open_count() const { return static_cast<int>(ends_.size()); }
  int city(int row) const { return ends_[row]; }
  const Links& links() const { return fragments_.links; }
  Order order() const { return order_of(fragments_.links); }

  // Fills open_count() rows of the graph, from row `first` on.
  void describe(const Graph& graph, int first, int threads);
  // These two take logits [open_count(), kCandidates] for the last description.
  // A row's candidates, best first, padded with rows of -1.
  std::array<Choice, Graph::kCandidates> ranked(int row, const float* logits) const;
  void commit(const float* logits, const Pace& pace);

  // For training. The teacher is a short tour through every edge committed so far.
  void set_teacher(const Order& tour) { teacher_ = links_of(tour); }
  // Solves the rest again if a commit has left the teacher's tour, then marks its edges among the last
  // description's, in [open_count(), kCandidates].
  void label(float* labels, double kicks_per_city);

 private:
  struct Heading {
    float x, y;
  };

  void list_ends();
  void find_candidates(const std::vector<int>& partner, int threads);
  std::vector<int> partner_rows() const;
  const Point& point(int row) const { return problem_.cities().points()[ends_[row]]; }
  double length(int from, int to) const { return std::sqrt(squared_distance(point(from), point(to))); }
  Heading heading(int from, int to) const;
  void teach_again(double kicks_per_city);

  Problem problem_;
  Fragments fragments_;
  Random random_;
  Deadline deadline_;
  double cosine_, sine_, mirror_;
  int missing_ = 0;
  std::vector<int> ends_, row_of_;
  // For each row, others by ascending distance, padded with -1. Empty until the round is described.
  std::vector<std::array<int, Graph::kCandidates>> candidates_;
  Links teacher_;
};

}  // namespace ptr_fast::tsp
