#include "bindings/launch.h"

namespace ptr_fast::bindings {
namespace {

LstmParams lstm_params(py::handle x, py::handle weight, py::handle hidden, py::handle memory,
                       py::handle lengths) {
  const Tensor inputs(x), weights(weight);
  LstmParams p{};
  p.batch = inputs.shape.size[0], p.steps = inputs.shape.size[1], p.input_size = inputs.shape.size[2];
  p.directions = weights.shape.size[0], p.hidden = weights.shape.size[1] / 4;
  p.x = static_cast<float*>(inputs.data), p.weight = static_cast<float*>(weights.data);
  p.first_hidden = data_of<float>(hidden), p.first_memory = data_of<float>(memory);
  p.lengths = data_of<int64_t>(lengths);
  return p;
}

float* result(const Site& site, py::handle tensor) { return static_cast<float*>(site.output(tensor).data); }

void lstm(py::handle x, py::handle weight, py::handle hidden, py::handle memory, py::handle lengths,
          py::handle bias, py::handle out, py::handle last_hidden, py::handle last_memory, py::handle saved,
          py::handle where) {
  const Site site(where);
  LstmParams p = lstm_params(x, weight, hidden, memory, lengths);
  p.bias = data_of<float>(bias), p.out = result(site, out), p.saved = result(site, saved);
  p.last_hidden = result(site, last_hidden), p.last_memory = result(site, last_memory);
  site.launch(&cpu::Kernels::lstm, p);
}

void lstm_backward(py::handle x, py::handle weight, py::handle hidden, py::handle memory, py::handle lengths,
                   py::handle saved, py::handle grad_out, py::handle grad_last_hidden,
                   py::handle grad_last_memory, py::handle grad_gates, py::handle factors,
                   py::handle grad_hidden, py::handle grad_memory, py::handle where) {
  const Site site(where);
  LstmParams p = lstm_params(x, weight, hidden, memory, lengths);
  p.saved = data_of<float>(saved), p.grad_out = data_of<float>(grad_out);
  p.grad_last_hidden = data_of<float>(grad_last_hidden),
  p.grad_last_memory = data_of<float>(grad_last_memory);
  p.grad_gates = result(site, grad_gates), p.factors = result(site, factors);
  p.grad_first_hidden = result(site, grad_hidden), p.grad_first_memory = result(site, grad_memory);
  site.launch(&cpu::Kernels::lstm_backward, p);
}

}  // namespace

void bind_lstm(py::module_& module) {
  module.def("lstm", lstm);
  module.def("lstm_backward", lstm_backward);
}

}  // namespace ptr_fast::bindings
