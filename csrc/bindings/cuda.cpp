#include "bindings/launch.h"

namespace ptr_fast::bindings {
namespace {

// The tensors are those of ptr_fast.ops.decode_graph, shaped [batch, width, ...].
void advance(int64_t step, py::handle parent, py::handle token, py::handle lengths, py::handle item_gates,
             py::handle recurrent_gates, py::handle memory, py::handle chosen_at, py::handle new_hidden,
             py::handle new_memory, py::handle new_chosen_at, py::handle open, py::handle where) {
  const Tensor recurrent(recurrent_gates), steps(chosen_at);
  cuda::AdvanceParams p{};
  p.batch = steps.shape.size[0], p.width = steps.shape.size[1], p.items = steps.shape.size[2];
  p.hidden = recurrent.shape.from_end(1) / 4, p.step = step;
  p.recurrent_stride = recurrent.stride[p.width == 1 ? 0 : 1];
  p.parent = data_of<int64_t>(parent), p.token = data_of<int64_t>(token);
  p.lengths = data_of<int64_t>(lengths), p.item_gates = data_of<float>(item_gates);
  p.recurrent_gates = static_cast<float*>(recurrent.data), p.memory = data_of<float>(memory);
  p.chosen_at = static_cast<int32_t*>(steps.data);
  p.new_hidden = data_of<float>(new_hidden), p.new_memory = data_of<float>(new_memory);
  p.new_chosen_at = data_of<int32_t>(new_chosen_at), p.open = data_of<uint8_t>(open);
  Site(where).launch(cuda::advance, p);
}

}  // namespace

TorchAllocator::Block TorchAllocator::take(int64_t bytes) const {
  py::object tensor = like_.attr("new_empty")(bytes, py::arg("dtype") = byte_dtype_);
  void* data = PyLong_AsVoidPtr(tensor.attr("data_ptr")().ptr());
  return {data, tensor.release().ptr()};
}

void TorchAllocator::give_back(Block block) const { Py_DECREF(static_cast<PyObject*>(block.owner)); }

void bind_cuda(py::module_& module) {
  module.def("cuda_architectures", cuda::architectures);
  module.def("advance", advance);
}

}  // namespace ptr_fast::bindings
