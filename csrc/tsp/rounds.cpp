#include "tsp/rounds.h"

#include <cstring>
#include <stdexcept>

#include "tsp/greedy.h"
#include "tsp/lin_kernighan.h"
#include "tsp/neighbours.h"

namespace ptr_fast::tsp {
namespace {

constexpr int kCandidates = Graph::kCandidates;
constexpr int kRowsPerTask = 256;
constexpr double kTiny = 1e-150;

template <class Task>
void for_rows(int rows, int threads, const Deadline& deadline, const Task& task) {
  parallel_for((rows + kRowsPerTask - 1) / kRowsPerTask, threads, [&](int part, int) {
    deadline.check();
    for (int row = part * kRowsPerTask; row < std::min(rows, (part + 1) * kRowsPerTask); ++row) task(row);
  });
}

// Near x for small x, and logarithmic up to a bound.
float squashed(double x) {
  return std::copysign(std::log(1 + static_cast<float>(std::min(std::abs(x), 100.0))), static_cast<float>(x));
}

}  // namespace

Decoding::Decoding(Problem problem, Random random, const Deadline& deadline)
    : problem_(std::move(problem)),
      fragments_(problem_.size()),
      random_(random),
      deadline_(deadline),
      ends_(all_cities(problem_.size())),
      row_of_(problem_.size()) {
  if (!problem_.cities().has_points()) throw std::invalid_argument("the network needs coordinates");
  const double angle = 6.283185307179586 * random_.uniform();
  cosine_ = std::cos(angle), sine_ = std::sin(angle), mirror_ = random_.below(2) ? 1 : -1;
  missing_ = problem_.size();
  for (int city = 0; city < problem_.size(); ++city) {
    for (int to : problem_.fixed[city]) missing_ -= to > city && fragments_.try_join(city, to);
  }
  list_ends();
}

// The gap of a path is left to the end, when it takes the two ends that remain.
void Decoding::list_ends() {
  const auto is_closed = [&](int city) { return !fragments_.is_end(city) || city == problem_.gap; };
  ends_.erase(std::remove_if(ends_.begin(), ends_.end(), is_closed), ends_.end());
  if (ends_.size() == 1 || (ends_.size() == 2 && fragments_.far_end(ends_[0]) == ends_[1])) ends_.clear();
  for (int row = 0; row < open_count(); ++row) row_of_[ends_[row]] = row;
  candidates_.clear();
}

std::vector<int> Decoding::partner_rows() const {
  std::vector<int> partner(ends_.size());
  for (int row = 0; row < open_count(); ++row) {
    const int far = fragments_.far_end(ends_[row]);
    partner[row] = far == problem_.gap ? row : row_of_[far];
  }
  return partner;
}

void Decoding::find_candidates(const std::vector<int>& partner, int threads) {
  const Candidates near = find_neighbours(problem_.subset(ends_), kCandidates + 1, threads, deadline_);
  candidates_.resize(ends_.size());
  for_rows(open_count(), threads, deadline_, [&](int row) {
    std::array<std::pair<double, int>, kCandidates + 1> found;
    int count = 0;
    for (const Candidate& candidate : near[row]) {
      if (candidate.city == partner[row]) continue;
      // Costs may be rounded, so their order is only nearly that of the lengths.
      const std::pair next(squared_distance(point(row), point(candidate.city)), candidate.city);
      int slot = count++;
      for (; slot > 0 && next.first < found[slot - 1].first; --slot) found[slot] = found[slot - 1];
      found[slot] = next;
    }
    for (int slot = 0; slot < kCandidates; ++slot)
      candidates_[row][slot] = slot < count ? found[slot].second : -1;
  });
}

Decoding::Heading Decoding::heading(int from, int to) const {
  const Point &p = point(from), &q = point(to);
  double x = q[0] - p[0], y = q[1] - p[1];
  if (problem_.cities().is_on_sphere()) {
    // On a sphere: east and north, both times the distance from its axis.
    const double radius = std::sqrt(squared_distance(p, {})), east = p[0] * y - p[1] * x;
    y = ((p[0] * p[0] + p[1] * p[1]) * (q[2] - p[2]) - p[2] * (p[0] * x + p[1] * y)) / radius;
    x = east;
  }
  const double inverse = 1 / (std::sqrt(x * x + y * y) + kTiny);
  return {static_cast<float>((cosine_ * x - sine_ * y) * inverse),
          static_cast<float>((sine_ * x + cosine_ * y) * inverse * mirror_)};
}

void Decoding::describe(const Graph& graph, int first, int threads) {
  if (ends_.empty()) return;
  const std::vector<int> partner = partner_rows();
  find_candidates(partner, threads);
  // Lengths are given in each city's own scale: its mean distance to its first five candidates.
  std::vector<double> scale(ends_.size()), log_scale(ends_.size());
  for_rows(open_count(), threads, deadline_, [&](int row) {
    double sum = kTiny;
    int count = 0;
    for (; count < 5 && candidates_[row][count] >= 0; ++count) sum += length(row, candidates_[row][count]);
    scale[row] = sum / std::max(count, 1);
    log_scale[row] = std::log(scale[row]);
  });
  const auto scale_ratio = [&](int row, int to) {
    return static_cast<float>(std::clamp(log_scale[to] - log_scale[row], -3.0, 3.0));
  };
  for_rows(open_count(), threads, deadline_, [&](int row) {
    const size_t at = first + row;
    int32_t *slots = graph.slots + at * Graph::kSlots, *way_back = graph.way_back + at * kCandidates;
    using Edge = std::array<float, Graph::kEdgeFeatures>;
    Edge* edges = reinterpret_cast<Edge*>(graph.edge_features) + at * Graph::kSlots;
    const double unit = 1 / scale[row];
    slots[0] = first + row;
    edges[0] = {-1, -2, 0, -2, 0, 0, 0, 0};
    for (int slot = 0; slot < kCandidates; ++slot) {
      const int to = candidates_[row][slot];
      slots[slot + 1] = to < 0 ? -1 : first + to;
      way_back[slot] = (first + row) * kCandidates + slot;
      edges[slot + 1] = {};
      if (to < 0) continue;
      const auto& back = candidates_[to];
      const int rank = static_cast<int>(std::find(back.begin(), back.end(), row) - back.begin());
      if (rank < kCandidates) way_back[slot] = (first + to) * kCandidates + rank;
      const double exact = length(row, to);
      const float relative = static_cast<float>(std::min(exact * unit, 50.0));
      const Heading towards = heading(row, to);
      edges[slot + 1] = {std::min(relative, 4.0f) - 1.5f,
                         std::log(relative + 0.05f),
                         2 * scale_ratio(row, to),
                         rank < kCandidates ? rank / 6.0f - 1 : 1.5f,
                         towards.x,
                         towards.y,
                         squashed((length(partner[row], partner[to]) - exact) * unit),
                         0};
    }
    const Heading away = heading(row, partner[row]);
    const float city[Graph::kCityFeatures] = {fragments_.links[ends_[row]][0] >= 0 ? 1.0f : -1.0f,
                                              squashed(length(row, partner[row]) * unit), away.x, away.y,
                                              scale_ratio(row, partner[row])};
    std::memcpy(graph.city_features + at * Graph::kCityFeatures, city, sizeof city);
    graph.partner[at] = first + partner[row];
  });
}

std::array<Decoding::Choice, kCandidates> Decoding::ranked(int row, const float* logits) const {
  if (candidates_.empty()) throw std::invalid_argument("a round is described before its edges are ranked");
  std::array<Choice, kCandidates> choices;
  for (int slot = 0; slot < kCandidates && candidates_[row][slot] >= 0; ++slot) {
    const float logit = logits[size_t(row) * kCandidates + slot];
    const Choice next{candidates_[row][slot], std::isnan(logit) ? 0 : logit};
    int i = slot;
    for (; i > 0 && choices[i - 1].logit < next.logit; --i) choices[i] = choices[i - 1];
    choices[i] = next;
  }
  return choices;
}

void Decoding::commit(const float* logits, const Pace& pace) {
  struct Edge {
    uint32_t key;
    int from, to;
    bool is_sure;
  };
  std::vector<Edge> edges;
  for_rows(open_count(), 1, deadline_, [&](int row) {
    const auto choices = ranked(row, logits);
    // Only a city's best three have a chance.
    for (int i = 0; i < 3 && choices[i].row >= 0; ++i) {
      const auto [to, logit] = choices[i];
      const double doubt = pace.thrift * std::log(length(row, to) + kTiny) - logit;
      edges.push_back({sort_key(static_cast<float>(doubt)), ends_[row], ends_[to], logit > pace.sure});
    }
  });
  sort_by_key(edges, 0, deadline_);
  deadline_.check();
  const int goal = missing_ - std::max(1, static_cast<int>(pace.share * missing_ + 0.5));
  for (const Edge& edge : edges) {
    if (missing_ > goal || edge.is_sure) missing_ -= fragments_.try_join(edge.from, edge.to);
  }
  list_ends();
}

void Decoding::label(float* labels, double kicks_per_city) {
  if (ends_.empty()) return;
  if (teacher_.empty() || candidates_.empty())
    throw std::invalid_argument("labels need a teacher and a described round");
  for (int city = 0; city < problem_.size(); ++city) {
    const auto strays = [&](int to) { return to >= 0 && !holds(teacher_[city], to); };
    if (strays(fragments_.links[city][0]) || strays(fragments_.links[city][1])) teach_again(kicks_per_city);
  }
  for (int row = 0; row < open_count(); ++row) {
    for (int to : candidates_[row]) *labels++ = to >= 0 && holds(teacher_[ends_[row]], ends_[to]);
  }
}

// Searches over the open cities, each fragment being one fixed edge, from what is left of the old tour.
void Decoding::teach_again(double kicks_per_city) {
  const int rows = open_count();
  const std::vector<int> partner = partner_rows();
  Problem rest = problem_.subset(ends_);
  Fragments start(rows);
  rest.candidates = find_neighbours(rest, 7);
  for (int row = 0; row < rows; ++row) {
    if (partner[row] > row) start.try_join(row, partner[row]);
  }
  Links fixed = start.links;
  for (int row = 0; row < rows; ++row) {
    for (int to : teacher_[ends_[row]]) {
      if (fragments_.is_end(to)) start.try_join(row, row_of_[to]);
    }
  }
  rest.fixed = start.links;
  Order tour = greedy_tour(rest);
  rest.fixed = std::move(fixed);
  if (rows > 3) {
    LinKernighan<ArrayTour> search(rest, std::move(tour), 5);
    search.descend(all_cities(rows));
    search.kick(static_cast<int64_t>(kicks_per_city * rows) + 4, random_);
    tour = search.order();
  }
  teacher_ = fragments_.links;
  for (int i = 0; i < rows; ++i) {
    const int a = tour[i], b = tour[(i + 1) % rows];
    if (partner[a] != b) join(teacher_, ends_[a], ends_[b]);
  }
}

}  // namespace ptr_fast::tsp
