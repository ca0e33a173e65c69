#include "bindings/launch.h"

namespace ptr_fast::bindings {
namespace {

// Three tensors of one shape, or broadcast to it, with `dim` as their slots.
SoftmaxParams softmax_params(Tensor first, Tensor second, Tensor third, int dim, bool log,
                             Operand SoftmaxParams::* const (&fields)[3]) {
  for (Tensor* tensor : {&first, &second, &third}) tensor->move_to_end(dim);
  const Layout lay(first.shape.without_last(1));
  SoftmaxParams p{};
  p.grid = lay.grid, p.slots = first.shape.from_end(1), p.log = log;
  p.*fields[0] = lay(first, 1), p.*fields[1] = lay(second, 1), p.*fields[2] = lay(third, 1);
  return p;
}

void softmax(py::handle x, py::handle mask, py::handle out, py::handle unrounded, int dim, bool log,
             py::handle where) {
  const Site site(where);
  SoftmaxParams p = softmax_params(Tensor(x), Tensor(mask), site.output(out), dim, log,
                                   {&SoftmaxParams::x, &SoftmaxParams::mask, &SoftmaxParams::out});
  if (!unrounded.is_none()) {
    p.unrounded = p.out;
    p.unrounded.data = site.output(unrounded).data, p.unrounded.dtype = DType::kFloat32;
  }
  site.launch(&cpu::Kernels::softmax, cuda::softmax, p);
}

void softmax_backward(py::handle out, py::handle grad_out, py::handle grad_x, int dim, bool log,
                      py::handle where) {
  const Site site(where);
  site.launch(&cpu::Kernels::softmax_backward, cuda::softmax_backward,
              softmax_params(Tensor(out), Tensor(grad_out), site.output(grad_x), dim, log,
                             {&SoftmaxParams::out, &SoftmaxParams::grad_out, &SoftmaxParams::grad_x}));
}

void sample(py::handle logits, py::handle mask, py::handle uniform, py::handle index, py::handle log_prob,
            py::handle where) {
  const Tensor x(logits);
  const Layout lay(x.shape.without_last(1));
  Site(where).launch(&cpu::Kernels::sample, cuda::sample,
                     SampleParams{lay.grid, x.shape.from_end(1), lay(x, 1), lay(mask, 1), lay(uniform, 0),
                                  lay(index, 0), lay(log_prob, 0)});
}

}  // namespace

void bind_softmax(py::module_& module) {
  module.def("softmax", softmax);
  module.def("softmax_backward", softmax_backward);
  module.def("sample", sample);
}

}  // namespace ptr_fast::bindings
