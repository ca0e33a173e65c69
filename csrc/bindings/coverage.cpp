#include "bindings/launch.h"

namespace ptr_fast::bindings {
namespace {

// Every tensor is contiguous. Without `grads` this is the forward pass.
void coverage(py::handle query, py::handle key, py::handle v, py::handle weight, py::handle lengths,
              py::handle log_weights, py::handle grads, py::handle where) {
  const Shape scores = Tensor(log_weights).shape;
  CoverageParams p{};
  p.batch = scores.size[0], p.steps = scores.size[1], p.keys = scores.size[2];
  p.hidden = Tensor(v).shape.size[0];
  p.query = data_of<float>(query), p.key = data_of<float>(key);
  p.v = data_of<float>(v), p.weight = data_of<float>(weight);
  p.lengths = data_of<int64_t>(lengths), p.log_weights = data_of<float>(log_weights);
  if (!grads.is_none()) {
    const auto four = grads.cast<py::tuple>();
    p.grad_log_weights = data_of<float>(four[0]), p.grad_query = data_of<float>(four[1]);
    p.grad_key = data_of<float>(four[2]), p.grad_v_and_weight = data_of<float>(four[3]);
  }
  Site(where).launch(&cpu::Kernels::coverage, p);
}

}  // namespace

void bind_coverage(py::module_& module) { module.def("coverage", coverage); }

}  // namespace ptr_fast::bindings
