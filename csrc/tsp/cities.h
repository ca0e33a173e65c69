// Cities and the distances between them. Every metric is defined here and nowhere else.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

namespace ptr_fast::tsp {

enum class Metric { kEuclidean, kManhattan, kChebyshev, kAtt, kGeo, kHaversine, kMatrix };
enum class Rounding { kNone, kNearest, kUp, kDown };
using Point = std::array<double, 3>;

inline double squared_distance(const Point& p, const Point& q) {
  const double x = p[0] - q[0], y = p[1] - q[1], z = p[2] - q[2];
  return x * x + y * y + z * z;
}

class Cities {
 public:
  // `coordinates` is [count, dimensions]: latitude and longitude for the two metrics on a sphere.
  Cities(Metric metric, Rounding rounding, const double* coordinates, int count, int dimensions);
  // `matrix` is [count, count], and must outlive this object and its subsets.
  Cities(const double* matrix, int count);

  Cities subset(const std::vector<int>& chosen) const;
  // A matrix may forbid edges with a penalty such as 1e18, beside which integer costs would lose all other
  // distances. This lowers penalties, though not so far that any two tours would swap ranks.
  void lower_penalties();
  int size() const { return static_cast<int>(has_points() ? points_.size() : rows_.size()); }
  bool has_points() const { return metric_ != Metric::kMatrix; }
  bool is_on_sphere() const { return metric_ == Metric::kGeo || metric_ == Metric::kHaversine; }
  bool is_rounded() const { return rounding_ != Rounding::kNone; }
  // Positions in a space where near in a straight line means near in the metric.
  const std::vector<Point>& points() const { return points_; }
  // No distance is larger than this in magnitude.
  double longest() const { return longest_; }

  double distance(int a, int b) const {
    return is_rounded() ? static_cast<double>(to_integer(unrounded(a, b))) : unrounded(a, b);
  }

  double unrounded(int a, int b) const {
    if (metric_ == Metric::kEuclidean) return unit_ * std::sqrt(squared_distance(points_[a], points_[b]));
    return uncommon_distance(a, b);
  }

  // Read along a row, which is quick, but may differ from the distance in its last digits.
  double matrix_entry(int a, int b) const { return matrix_[rows_[a] * matrix_width_ + rows_[b]]; }

  int64_t to_integer(double distance) const {
    if (rounding_ <= Rounding::kNearest) return static_cast<int64_t>(distance + 0.5);
    const auto whole = static_cast<int64_t>(distance);
    return whole + (rounding_ == Rounding::kUp && static_cast<double>(whole) < distance);
  }

 private:
  Cities() = default;
  double uncommon_distance(int a, int b) const;

  Metric metric_ = Metric::kMatrix;
  Rounding rounding_ = Rounding::kNone;
  // Points are stored in this power of two, so that their squares neither overflow nor vanish.
  double unit_ = 1;
  double longest_ = 0;
  std::vector<Point> points_;
  std::vector<std::array<double, 2>> radians_;
  const double* matrix_ = nullptr;
  size_t matrix_width_ = 0;
  std::vector<int> rows_;
  // Entries from least_penalty_ up count from lowered_penalty_ instead.
  double least_penalty_ = std::numeric_limits<double>::infinity(), lowered_penalty_ = 0;
};

}  // namespace ptr_fast::tsp
