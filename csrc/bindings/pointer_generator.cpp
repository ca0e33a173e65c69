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

void mixture_loss(py::handle x, py::handle table, py::handle target, py::handle log_gate,
                  py::handle log_other, py::handle log_mixture, py::handle share, py::handle grad_x,
                  py::handle grad_table, py::handle where) {
  const Shape sizes = Tensor(table).shape;
  Site(where).launch(
      &cpu::Kernels::mixture_loss,
      MixtureParams{Tensor(x).shape.size[0], sizes.size[0], sizes.size[1], data_of<float>(x),
                    data_of<float>(table), data_of<int64_t>(target), data_of<float>(log_gate),
                    data_of<float>(log_other), data_of<float>(log_mixture), data_of<float>(share),
                    data_of<float>(grad_x), data_of<float>(grad_table)});
}

void word_log_probs(py::handle x, py::handle panels, int64_t words, py::handle log_gate, py::handle out,
                    py::handle where) {
  const Shape sizes = Tensor(x).shape;
  Site(where).launch(
      &cpu::Kernels::word_log_probs,
      WordParams{sizes.size[0], words, sizes.size[1], Tensor(out).shape.size[1], data_of<float>(x),
                 data_of<float>(panels), data_of<float>(log_gate), data_of<float>(out)});
}

}  // namespace

void bind_pointer_generator(py::module_& module) {
  module.def("coverage", coverage);
  module.def("mixture_loss", mixture_loss);
  module.def("word_log_probs", word_log_probs);
}

}  // namespace ptr_fast::bindings
