#include "bindings/launch.h"

namespace ptr_fast::bindings {
namespace {

void beam_step(py::handle scores, py::handle log_probs, int64_t width, py::handle new_scores,
               py::handle parent, py::handle token, py::handle where) {
  const Tensor x(log_probs);
  const Layout lay(x.shape.without_last(2));
  Site(where).launch(&cpu::Kernels::beam_step, cuda::beam_step,
                     BeamStepParams{lay.grid, x.shape.from_end(2), x.shape.from_end(1), width, lay(scores, 1),
                                    lay(x, 2), lay(new_scores, 1), lay(parent, 1), lay(token, 1)});
}

DecoderAttention decoder_attention(py::handle layer) {
  if (layer.is_none()) return {};
  return {data_of<float>(layer.attr("weight")), data_of<float>(layer.attr("bias")),
          data_of<float>(layer.attr("v")), data_of<float>(layer.attr("keys"))};
}

// `network` is a ptr_fast.ops.decode.Network of contiguous float32 tensors.
void decode(py::handle network, float temperature, py::handle uniforms, py::handle indices,
            py::handle log_prob, py::handle where) {
  const Tensor inputs(network.attr("inputs")), summary(network.attr("summary")), results(indices);
  DecodeParams p{};
  p.batch = inputs.shape.size[0], p.items = inputs.shape.size[1], p.input_size = inputs.shape.size[2];
  p.hidden = summary.shape.size[1], p.width = results.shape.size[1];
  p.glimpses = network.attr("glimpses").cast<int64_t>();
  p.clip = network.attr("clip").cast<float>(), p.temperature = temperature;
  p.inputs = static_cast<float*>(inputs.data), p.summary = static_cast<float*>(summary.data);
  p.first_input = data_of<float>(network.attr("first_input"));
  p.cell_weight = data_of<float>(network.attr("cell_weight")),
  p.cell_bias = data_of<float>(network.attr("cell_bias"));
  p.glimpse = decoder_attention(network.attr("glimpse")),
  p.pointer = decoder_attention(network.attr("pointer"));
  p.lengths = data_of<int64_t>(network.attr("lengths")), p.uniforms = data_of<double>(uniforms);
  p.indices = static_cast<int64_t*>(results.data), p.log_prob = data_of<float>(log_prob);
  Site(where).launch(&cpu::Kernels::decode, p);
}

}  // namespace

void bind_search(py::module_& module) {
  module.def("beam_step", beam_step);
  module.def("decode", decode);
}

}  // namespace ptr_fast::bindings
