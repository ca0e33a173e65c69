#include "bindings/launch.h"

namespace ptr_fast::bindings {
namespace {

// `given` holds the op's tensors, in the order of its schema in ptr_fast.ops.lstm.
LstmParams lstm_params(const py::tuple& given) {
  const Tensor x(given[0]), recurrent(given[2]);
  LstmParams p{};
  p.batch = x.shape.size[0], p.steps = x.shape.size[1], p.input_size = x.shape.size[2];
  p.directions = recurrent.shape.size[0], p.hidden = recurrent.shape.size[2];
  p.x = static_cast<float*>(x.data), p.recurrent = static_cast<float*>(recurrent.data);
  p.weight = data_of<float>(given[1]), p.bias = data_of<float>(given[3]);
  p.first_hidden = data_of<float>(given[4]), p.first_memory = data_of<float>(given[5]);
  p.lengths = data_of<int64_t>(given[6]);
  return p;
}

float* result(const Site& site, py::handle tensor) { return static_cast<float*>(site.output(tensor).data); }

void lstm(const py::tuple& given, py::handle out, py::handle last_hidden, py::handle last_memory,
          py::handle saved, py::handle where) {
  const Site site(where);
  LstmParams p = lstm_params(given);
  p.out = result(site, out), p.saved = result(site, saved);
  p.last_hidden = result(site, last_hidden), p.last_memory = result(site, last_memory);
  site.launch(&cpu::Kernels::lstm, p);
}

void lstm_backward(const py::tuple& given, py::handle saved, py::handle grad_out, py::handle grad_last_hidden,
                   py::handle grad_last_memory, py::handle grad_gates, py::handle factors,
                   py::handle grad_hidden, py::handle grad_memory, py::handle where) {
  const Site site(where);
  LstmParams p = lstm_params(given);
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
