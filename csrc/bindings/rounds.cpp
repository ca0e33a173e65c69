#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "bindings/tsp.h"
#include "tsp/network_tour.h"

namespace py = pybind11;

namespace ptr_fast::tsp {
namespace {

using Batch = std::vector<Decoding*>;

// Where each decoding's rows begin, and then their total.
std::vector<int> first_rows(const Batch& batch) {
  std::vector<int> firsts{0};
  for (const Decoding* decoding : batch) {
    if (!decoding) throw py::type_error("a batch holds decodings");
    firsts.push_back(firsts.back() + decoding->open_count());
  }
  return firsts;
}

// Calls task(decoding, its first row, threads for it) without the GIL.
template <class Task>
void for_each(const Batch& batch, const std::vector<int>& firsts, int threads, const Task& task) {
  py::gil_scoped_release release;
  // Starting a thread costs as much as describing some dozens of cities.
  threads = std::clamp(firsts.back() / 200, 1, std::max(threads, 1));
  parallel_for(batch.size(), threads,
               [&](int i, int) { task(*batch[i], firsts[i], batch.size() == 1 ? threads : 1); });
}

py::tuple describe(const Batch& batch, int threads) {
  const std::vector<int> firsts = first_rows(batch);
  const int rows = firsts.back();
  Array<int32_t> slots({rows, Graph::kSlots}), way_back({rows, Graph::kCandidates}), partner(rows);
  Array<float> edges({rows, Graph::kSlots, Graph::kEdgeFeatures}), cities({rows, Graph::kCityFeatures});
  const Graph graph{slots.mutable_data(), way_back.mutable_data(), partner.mutable_data(),
                    edges.mutable_data(), cities.mutable_data()};
  for_each(batch, firsts, threads,
           [&](Decoding& decoding, int first, int its) { decoding.describe(graph, first, its); });
  return py::make_tuple(slots, way_back, partner, edges, cities);
}

const float* checked(const Array<float>& logits, int rows) {
  if (logits.ndim() != 2 || logits.shape(0) != rows || logits.shape(1) != Graph::kCandidates)
    throw py::value_error("there must be a logit for each candidate of each open city");
  return logits.data();
}

void commit(const Batch& batch, const Array<float>& logits, double share, double thrift, double sure,
            int threads) {
  const std::vector<int> firsts = first_rows(batch);
  const float* all = checked(logits, firsts.back());
  for_each(batch, firsts, threads, [&](Decoding& decoding, int first, int) {
    decoding.commit(all + size_t(first) * Graph::kCandidates, {share, thrift, sure});
  });
}

Array<float> label(const Batch& batch, double kicks_per_city, int threads) {
  const std::vector<int> firsts = first_rows(batch);
  Array<float> labels({firsts.back(), Graph::kCandidates});
  float* all = labels.mutable_data();
  for_each(batch, firsts, threads, [&](Decoding& decoding, int first, int) {
    decoding.label(all + size_t(first) * Graph::kCandidates, kicks_per_city);
  });
  return labels;
}

// The cities come in the order of the teacher's tour.
Decoding lesson(const Array<double>& points, uint64_t seed) {
  if (points.ndim() != 2 || points.shape(0) < 3 || points.shape(1) != 2)
    throw py::value_error("points must be [3 or more, 2]");
  const int n = points.shape(0);
  Decoding decoding(Problem(Cities(Metric::kEuclidean, Rounding::kNone, points.data(), n, 2)), Random(seed));
  decoding.set_teacher(all_cities(n));
  return decoding;
}

std::unique_ptr<NetworkTour> network_tour(const Cities& cities, bool closed, int start,
                                          const Indices& fixed_edges, uint64_t seed, double seconds,
                                          Monitor& monitor) {
  Route route{closed, start, edges_at(fixed_edges.data(), fixed_edges.size() / 2)};
  py::gil_scoped_release release;
  return std::make_unique<NetworkTour>(cities, std::move(route), seed, Deadline{now() + seconds, &monitor});
}

Indices candidates(const NetworkTour& tour, int threads) {
  Indices lists({tour.city_count(), NetworkTour::kCandidatesForPolish});
  std::fill_n(lists.mutable_data(), lists.size(), -1);
  {
    py::gil_scoped_release release;
    tour.write_candidates(lists.mutable_data(), threads);
  }
  return lists;
}

}  // namespace
}  // namespace ptr_fast::tsp

void bind_rounds(py::module_& parent) {
  using namespace ptr_fast::tsp;
  py::module_ module = parent.def_submodule("rounds");
  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  py::register_local_exception<OutOfTime>(module, "OutOfTime");
  py::class_<Decoding, std::shared_ptr<Decoding>>(module, "Decoding")
      .def_property_readonly("open_count", &Decoding::open_count)
      .def("order", &Decoding::order);
  py::class_<NetworkTour>(module, "NetworkTour")
      .def(py::init(&network_tour), py::keep_alive<1, 2>(), py::keep_alive<1, 8>())
      .def_property_readonly("whole", &NetworkTour::whole)
      .def("note_favourites",
           [](NetworkTour& tour, const Array<float>& logits) {
             tour.note_favourites(checked(logits, tour.whole()->open_count()));
           })
      .def("take_whole", &NetworkTour::take_whole, WithoutGil())
      .def("plan_sweep", &NetworkTour::plan_sweep, WithoutGil())
      .def("plan_repairs", &NetworkTour::plan_repairs, WithoutGil())
      .def("next_regions", &NetworkTour::next_regions)
      .def("take_regions", &NetworkTour::take_regions, WithoutGil())
      .def("order", [](const NetworkTour& tour) { return to_array(tour.order()); })
      .def("candidates", &candidates);
  module.def("lesson", &lesson);
  module.def("describe", &describe);
  module.def("commit", &commit);
  module.def("label", &label);
}
