#include "tsp/neighbours.h"

#include <limits>

namespace ptr_fast::tsp {
namespace {

constexpr double kFar = std::numeric_limits<double>::infinity();
constexpr int kLeafSize = 12;
constexpr int kCitiesPerTask = 128;

struct Found {
  double distance = kFar;
  int city = -1;
};

struct Nearest {
  explicit Nearest(int count) : count(count) {}

  double reach() const { return overall[count - 1].distance; }
  void offer(Found found) {
    if (found.distance >= reach()) return;
    int slot = count - 1;
    for (; slot > 0 && overall[slot - 1].distance > found.distance; --slot) overall[slot] = overall[slot - 1];
    overall[slot] = found;
  }

  int count;
  std::array<Found, kMostNeighbours> overall;
  // Bit i of the index is set for cities that are higher along axis i.
  std::array<Found, 8> by_octant;
  // The axes that tell octants apart, as bits.
  unsigned axes = 7;
};

class KdTree {
 public:
  KdTree(const Problem& problem, int threads, const Deadline& deadline) : deadline_(deadline) {
    entries_.reserve(problem.size());
    for (int city = 0; city < problem.size(); ++city) {
      if (city != problem.gap) entries_.push_back({problem.cities().points()[city], city});
    }
    size_t leaves = 1;
    while (leaves * kLeafSize < entries_.size()) leaves *= 2;
    nodes_.resize(2 * leaves);
    build(1, 0, static_cast<int>(entries_.size()), threads);
  }

  void search(const Point& point, int city, Nearest& nearest, size_t index = 1) const {
    const Node& node = nodes_[index];
    if (2 * index >= nodes_.size()) {
      for (int i = node.first; i < node.last; ++i) {
        const Entry& entry = entries_[i];
        if (entry.city == city) continue;
        const Found found{squared_distance(point, entry.point), entry.city};
        nearest.offer(found);
        const unsigned octant =
            (entry.point[0] > point[0]) + 2 * (entry.point[1] > point[1]) + 4 * (entry.point[2] > point[2]);
        Found& best = nearest.by_octant[octant & nearest.axes];
        if (found.distance < best.distance) best = found;
      }
      return;
    }
    const size_t closer = 2 * index + (point[node.axis] >= nodes_[2 * index + 1].low[node.axis]);
    for (size_t child : {closer, closer ^ 1}) {
      if (may_improve(nodes_[child], point, nearest)) search(point, city, nearest, child);
    }
  }

 private:
  struct Entry {
    Point point;
    int city;
  };
  struct Node {
    Point low, high;
    int first, last, axis;
  };

  void build(size_t index, int first, int last, int threads) {
    if (last - first > 4096 && deadline_.passed()) return;
    Node node{{kFar, kFar, kFar}, {-kFar, -kFar, -kFar}, first, last, 0};
    for (int i = first; i < last; ++i) {
      for (int axis = 0; axis < 3; ++axis) {
        node.low[axis] = std::min(node.low[axis], entries_[i].point[axis]);
        node.high[axis] = std::max(node.high[axis], entries_[i].point[axis]);
      }
    }
    for (int axis = 1; axis < 3; ++axis) {
      if (node.high[axis] - node.low[axis] > node.high[node.axis] - node.low[node.axis]) node.axis = axis;
    }
    nodes_[index] = node;
    if (2 * index >= nodes_.size()) return;
    const int middle = first + (last - first) / 2;
    std::nth_element(entries_.begin() + first, entries_.begin() + middle, entries_.begin() + last,
                     [&](const Entry& a, const Entry& b) { return a.point[node.axis] < b.point[node.axis]; });
    parallel_for(2, last - first > 4096 ? threads : 1, [&](int half, int) {
      build(2 * index + half, half ? middle : first, half ? last : middle, threads / 2);
    });
  }

  static bool may_improve(const Node& node, const Point& point, const Nearest& nearest) {
    constexpr unsigned kHigherOctants[3] = {0xaa, 0xcc, 0xf0};
    double distance = 0;
    unsigned octants = 0xff;
    for (int axis = 0; axis < 3; ++axis) {
      const double outside = std::max({node.low[axis] - point[axis], point[axis] - node.high[axis], 0.0});
      distance += outside * outside;
      const bool counts = nearest.axes >> axis & 1;
      octants &= (counts && node.high[axis] > point[axis] ? kHigherOctants[axis] : 0) |
                 (!counts || node.low[axis] <= point[axis] ? ~kHigherOctants[axis] : 0);
    }
    if (distance < nearest.reach()) return true;
    for (; octants; octants &= octants - 1) {
      if (distance < nearest.by_octant[__builtin_ctz(octants)].distance) return true;
    }
    return false;
  }

  const Deadline& deadline_;
  std::vector<Entry> entries_;
  std::vector<Node> nodes_;
};

// On a sphere, the two axes that lie flattest at the point. With the third, some octants would only graze the
// surface: they take long to search, and hold only far cities.
unsigned surface_axes(const Point& point) {
  const auto is_smaller = [](double a, double b) { return std::abs(a) < std::abs(b); };
  return 7 ^ (1 << (std::max_element(point.begin(), point.end(), is_smaller) - point.begin()));
}

// Cities with fixed edges can share a position, and the tree offers all of them the same few. They are
// numbered side by side, so each can take those beside it instead.
void spread_repeats(const Problem& problem, int city, Nearest& nearest) {
  const std::vector<Point>& points = problem.cities().points();
  for (int i = 0; i < nearest.count; ++i) {
    const int to = i % 2 ? city - 1 - i / 2 : city + 1 + i / 2;
    if (0 <= to && to < problem.size() && to != problem.gap && points[to] == points[city])
      nearest.overall[i].city = to;
  }
}

// A matrix has no quadrants. In their place: the nearest city, then the nearest of those that it is no closer
// to than `city` is, and so on, which likewise finds one neighbour in each direction.
void search_matrix(const Problem& problem, int city, Nearest& nearest) {
  const Cities& cities = problem.cities();
  const int n = problem.size();
  std::vector<Found> open;
  open.reserve(n);
  // Starting after the city itself spreads ties, which would otherwise all go to the first few cities.
  for (int step = 1; step < n; ++step) {
    const int to = city + step < n ? city + step : city + step - n;
    if (to == problem.gap) continue;
    const Found found{cities.matrix_entry(city, to), to};
    nearest.offer(found);
    if (found.distance != 0) open.push_back(found);
  }
  for (int direction = 0; direction < 5 && !open.empty(); ++direction) {
    const auto is_nearer = [](const Found& a, const Found& b) { return a.distance < b.distance; };
    const int chosen =
        (nearest.by_octant[direction] = *std::min_element(open.begin(), open.end(), is_nearer)).city;
    const auto lies_beyond = [&](const Found& found) {
      return found.city == chosen || cities.matrix_entry(chosen, found.city) < found.distance;
    };
    open.erase(std::remove_if(open.begin(), open.end(), lies_beyond), open.end());
  }
}

}  // namespace

Candidates find_neighbours(const Problem& problem, int count, int threads, const Deadline& deadline) {
  const int n = problem.size();
  Candidates candidates(n, count + (problem.gap >= 0));
  const auto fill = [&](const auto& search) {
    parallel_for((n + kCitiesPerTask - 1) / kCitiesPerTask, threads, [&](int task, int) {
      if (deadline.passed()) return;
      for (int city = task * kCitiesPerTask; city < std::min(n, (task + 1) * kCitiesPerTask); ++city) {
        if (city == problem.gap) continue;
        Nearest nearest(count);
        search(city, nearest);
        const auto add = [&](int to) {
          if (to >= 0) candidates.add(city, {problem.cost(city, to), to});
        };
        add(problem.gap);
        add(nearest.overall[0].city);
        add(nearest.overall[1].city);
        for (const Found& found : nearest.by_octant) add(found.city);
        for (int i = 2; i < count && candidates[city].size() < candidates.width(); ++i)
          add(nearest.overall[i].city);
      }
    });
  };
  if (problem.cities().has_points()) {
    const KdTree tree(problem, threads, deadline);
    // TSPLIB's GEO instances span the globe, where octants serve as well.
    const bool is_haversine = problem.cities().is_on_sphere() && !problem.cities().is_rounded();
    fill([&](int city, Nearest& nearest) {
      const Point& point = problem.cities().points()[city];
      if (is_haversine) nearest.axes = surface_axes(point);
      tree.search(point, city, nearest);
      if (nearest.reach() == 0) spread_repeats(problem, city, nearest);
    });
  } else {
    fill([&](int city, Nearest& nearest) { search_matrix(problem, city, nearest); });
  }
  return candidates;
}

Candidates with_ways_back(const Problem& problem, const Candidates& candidates, int extra,
                          const Deadline& deadline) {
  if (deadline.passed()) return {};
  Candidates both(problem.size(), candidates.width() + extra);
  for (bool back : {false, true}) {
    for (int city = 0; city < problem.size() && (city % 4096 || !deadline.passed()); ++city) {
      for (const auto [cost, to] : candidates[city]) {
        if (!back) both.add(city, {cost, to});
        if (back && to != problem.gap) both.add(to, {cost, city});
      }
    }
  }
  return both;
}

}  // namespace ptr_fast::tsp
