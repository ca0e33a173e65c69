#include "bindings/tsp.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>

#include "tsp/solve.h"

namespace py = pybind11;

namespace ptr_fast::tsp {
namespace {

void require(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

void require_cities(const Indices& indices, int64_t lowest, int n) {
  const auto is_city = [&](int64_t index) { return lowest <= index && index < n; };
  require(std::all_of(indices.data(), indices.data() + indices.size(), is_city), "a city is out of range");
}

Cities make_cities(Metric metric, Rounding rounding, const Array<double>& values) {
  require(values.ndim() == 2, "cities are a two-dimensional array");
  const int n = values.shape(0), columns = values.shape(1);
  if (metric == Metric::kMatrix) {
    require(n == columns, "a distance matrix is square");
    return Cities(values.data(), n);
  }
  require(metric == Metric::kGeo || metric == Metric::kHaversine ? columns == 2 : columns <= 3,
          "too many coordinates");
  return Cities(metric, rounding, values.data(), n, columns);
}

Array<double> distances(const Cities& cities, const Indices& from, const Indices& to) {
  require(from.size() == to.size(), "each edge needs two ends");
  require_cities(from, 0, cities.size());
  require_cities(to, 0, cities.size());
  Array<double> result(from.size());
  const int64_t *a = from.data(), *b = to.data();
  double* out = result.mutable_data();
  for (py::ssize_t i = 0, count = from.size(); i < count; ++i)
    out[i] = a[i] == b[i] ? 0 : cities.distance(a[i], b[i]);
  return result;
}

py::tuple solve_one(const Cities& cities, bool closed, int start, const Indices& fixed_edges,
                    const std::optional<Indices>& tour, const std::optional<Indices>& candidates, bool polish,
                    double seconds, uint64_t seed, int threads, Monitor& monitor) {
  const int n = cities.size();
  require(n > 0 && threads > 0, "solving needs a city and a thread");
  require_cities(fixed_edges, 0, n);
  Request request;
  request.route = {closed, start, edges_at(fixed_edges.data(), fixed_edges.size() / 2)};
  if (tour) {
    require_cities(*tour, 0, n);
    request.tour.assign(tour->data(), tour->data() + tour->size());
    std::vector<char> seen(n);
    for (int city : request.tour) seen[city] = true;
    require(tour->size() == n && std::count(seen.begin(), seen.end(), 1) == n,
            "a tour visits every city once");
  }
  if (candidates) {
    require(candidates->ndim() == 2 && candidates->shape(0) == n && candidates->shape(1) <= 64,
            "candidates must have a row for each city, and at most 64 columns");
    require_cities(*candidates, -1, n);
    request.candidates = candidates->data();
    request.candidate_width = candidates->shape(1);
  }
  request.polish = polish;
  request.seconds = seconds;
  request.seed = seed;
  request.threads = threads;
  Solution solution;
  {
    py::gil_scoped_release release;
    solution = solve(cities, request, monitor);
  }
  return py::make_tuple(to_array(solution.start), to_array(solution.polished), solution.start_is_curve);
}

Indices solve_batch(const Array<double>& points, const Indices& fixed_edges, double kicks_per_city,
                    uint64_t seed, int threads, Monitor& monitor) {
  require(points.ndim() == 3 && points.shape(1) > 0 && points.shape(2) <= 3,
          "points must be [batch, cities, 2 or 3]");
  const size_t batch = points.shape(0), n = points.shape(1), dimensions = points.shape(2);
  require(fixed_edges.ndim() == 3 && fixed_edges.shape(0) == points.shape(0) && fixed_edges.shape(2) == 2,
          "fixed_edges must be [batch, edges, 2]");
  require_cities(fixed_edges, -1, n);
  const size_t edges = fixed_edges.shape(1);
  Indices tours({batch, n});
  int64_t* out = tours.mutable_data();
  py::gil_scoped_release release;
  parallel_for(batch, threads, [&](int item, int) {
    if (monitor.cancelled) return;
    const Cities cities(Metric::kEuclidean, Rounding::kNone, points.data() + item * n * dimensions, n,
                        dimensions);
    const Route route{true, -1, edges_at(fixed_edges.data() + item * edges * 2, edges)};
    const Order tour = solve_small(cities, route, kicks_per_city, Random(seed).stream(item), monitor);
    std::copy(tour.begin(), tour.end(), out + item * n);
  });
  return tours;
}

}  // namespace
}  // namespace ptr_fast::tsp

void bind_tsp(py::module_& parent) {
  using namespace ptr_fast::tsp;
  py::module_ module = parent.def_submodule("tsp");
  py::enum_<Metric>(module, "Metric")
      .value("euclidean", Metric::kEuclidean)
      .value("manhattan", Metric::kManhattan)
      .value("chebyshev", Metric::kChebyshev)
      .value("att", Metric::kAtt)
      .value("geo", Metric::kGeo)
      .value("haversine", Metric::kHaversine)
      .value("matrix", Metric::kMatrix);
  py::enum_<Rounding>(module, "Rounding")
      .value("none", Rounding::kNone)
      .value("nearest", Rounding::kNearest)
      .value("up", Rounding::kUp)
      .value("down", Rounding::kDown);
  py::class_<Monitor>(module, "Monitor")
      .def(py::init<>())
      .def("cancel", [](Monitor& monitor) { monitor.cancelled = true; })
      .def_property_readonly("cancelled", [](const Monitor& monitor) { return monitor.cancelled.load(); })
      .def_property(
          "progress", [](const Monitor& monitor) { return 1e-9 * monitor.billionths_done; },
          [](Monitor& monitor, double done) { monitor.billionths_done = static_cast<int64_t>(1e9 * done); });
  // A matrix is borrowed, so it may not be a converted temporary.
  py::class_<Cities>(module, "Cities")
      .def(py::init(&make_cities), py::arg("metric"), py::arg("rounding"), py::arg("values").noconvert(),
           py::keep_alive<1, 4>())
      .def_property_readonly("longest", &Cities::longest)
      .def("distances", &distances);
  module.def("solve", &solve_one);
  module.def("solve_batch", &solve_batch);
}
