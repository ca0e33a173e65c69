#include "tsp/cities.h"

#include <numeric>

namespace ptr_fast::tsp {
namespace {

constexpr double kPi = 3.14159265358979323846;
constexpr double kMeanEarthRadius = 6371.0088;
// TSPLIB's published optima depend on these two values as they stand.
constexpr double kTsplibPi = 3.141592;
constexpr double kTsplibEarthRadius = 6378.388;

// TSPLIB writes angles as degrees.minutes.
double tsplib_radians(double angle) {
  const double degrees = std::trunc(angle);
  return kTsplibPi * (degrees + 5.0 * (angle - degrees) / 3.0) / 180.0;
}

template <class T>
std::vector<T> pick(const std::vector<T>& values, const std::vector<int>& chosen) {
  if (values.empty()) return {};
  std::vector<T> picked(chosen.size());
  for (size_t i = 0; i < chosen.size(); ++i) picked[i] = values[chosen[i]];
  return picked;
}

}  // namespace

Cities::Cities(Metric metric, Rounding rounding, const double* coordinates, int count, int dimensions)
    : metric_(metric), rounding_(rounding), points_(count) {
  if (metric == Metric::kGeo || metric == Metric::kHaversine) {
    const auto radians = [&](double angle) {
      return metric == Metric::kGeo ? tsplib_radians(angle) : angle * (kPi / 180);
    };
    for (int i = 0; i < count; ++i) {
      const double latitude = radians(coordinates[2 * i]), longitude = radians(coordinates[2 * i + 1]);
      points_[i] = {std::cos(latitude) * std::cos(longitude), std::cos(latitude) * std::sin(longitude),
                    std::sin(latitude)};
      if (metric == Metric::kGeo) radians_.push_back({latitude, longitude});
    }
    longest_ = kPi * kTsplibEarthRadius + 1;
    return;
  }
  double largest = 0;
  for (int i = 0; i < count * dimensions; ++i) largest = std::max(largest, std::abs(coordinates[i]));
  if (largest > 0) unit_ = std::ldexp(1.0, std::ilogb(largest));
  for (int axis = 0; axis < dimensions; ++axis) {
    double low = 2, high = -2;
    for (int i = 0; i < count; ++i) {
      points_[i][axis] = coordinates[i * dimensions + axis] / unit_;
      low = std::min(low, points_[i][axis]);
      high = std::max(high, points_[i][axis]);
    }
    longest_ += (high - low) * unit_;
  }
}

Cities::Cities(const double* matrix, int count) : matrix_(matrix), matrix_width_(count), rows_(count) {
  std::iota(rows_.begin(), rows_.end(), 0);
  for (size_t a = 0; a < matrix_width_; ++a) {
    for (size_t b = 0; b < a; ++b) longest_ = std::max(longest_, std::abs(matrix[a * matrix_width_ + b]));
  }
}

Cities Cities::subset(const std::vector<int>& chosen) const {
  Cities part;
  part.metric_ = metric_;
  part.rounding_ = rounding_;
  part.unit_ = unit_;
  part.longest_ = longest_;
  part.points_ = pick(points_, chosen);
  part.radians_ = pick(radians_, chosen);
  part.matrix_ = matrix_;
  part.matrix_width_ = matrix_width_;
  part.rows_ = pick(rows_, chosen);
  part.least_penalty_ = least_penalty_;
  part.lowered_penalty_ = lowered_penalty_;
  return part;
}

void Cities::lower_penalties() {
  // `rest` bounds ordinary entries, and differences between penalties. Two tours differ by at most `edges` of
  // it.
  const double edges = 2.0 * size();
  double least = longest_, rest = 0;
  for (size_t a = 0; a < matrix_width_; ++a) {
    for (size_t b = 0; b < a; ++b) {
      const double entry = matrix_[a * matrix_width_ + b];
      const bool is_penalty = entry > longest_ / 2;
      if (is_penalty) least = std::min(least, entry);
      rest = std::max(rest, is_penalty ? longest_ - entry : std::abs(entry));
    }
    if (2 * edges * rest >= least) return;
  }
  if (rest == 0) return;
  least_penalty_ = least;
  lowered_penalty_ = 2 * edges * rest;
  longest_ = lowered_penalty_ + rest;
}

double Cities::uncommon_distance(int a, int b) const {
  if (metric_ == Metric::kMatrix) {
    // One triangle only: the search would never end on distances that differ by direction, even in a last
    // digit.
    const auto [low, high] = std::minmax(rows_[a], rows_[b]);
    const double entry = low == high ? 0 : matrix_[high * matrix_width_ + low];
    return entry < least_penalty_ ? entry : entry - least_penalty_ + lowered_penalty_;
  }
  const Point &p = points_[a], &q = points_[b];
  const double x = std::abs(p[0] - q[0]), y = std::abs(p[1] - q[1]), z = std::abs(p[2] - q[2]);
  switch (metric_) {
    case Metric::kManhattan:
      return unit_ * (x + y + z);
    case Metric::kChebyshev:
      return unit_ * std::max({x, y, z});
    case Metric::kAtt:
      return unit_ * std::sqrt((x * x + y * y) / 10.0);
    case Metric::kHaversine:
      return 2 * kMeanEarthRadius * std::asin(std::min(1.0, std::sqrt(squared_distance(p, q)) / 2));
    default: {
      const double across = std::cos(radians_[a][1] - radians_[b][1]);
      const double apart = std::cos(radians_[a][0] - radians_[b][0]);
      const double summed = std::cos(radians_[a][0] + radians_[b][0]);
      const double cosine = 0.5 * ((1.0 + across) * apart - (1.0 - across) * summed);
      return kTsplibEarthRadius * std::acos(std::clamp(cosine, -1.0, 1.0)) + 1.0;
    }
  }
}

}  // namespace ptr_fast::tsp
