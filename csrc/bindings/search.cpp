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
          data_of<float>(layer.attr("v")), data_of<float>(layer.attr("keys")),
          data_of<float>(layer.attr("feature_weight"))};
}

// `network` is a ptr_fast.ops.decode.Network of contiguous float32 tensors, and `search` a Search.
void decode(py::handle network, py::handle search, py::handle indices, py::handle log_prob,
            py::handle where) {
  const Tensor inputs(network.attr("inputs")), summary(network.attr("summary")), results(indices);
  DecodeParams p{};
  p.batch = inputs.shape.size[0], p.items = inputs.shape.size[1], p.input_size = inputs.shape.size[2];
  p.hidden = summary.shape.size[1], p.results = results.shape.size[1];
  p.width = search.attr("width").cast<int64_t>();
  const py::object rules = network.attr("rules");
  p.end_token = rules.attr("end_token").cast<bool>();
  p.group_size = rules.attr("group_size").cast<int64_t>();
  p.groups_per_item = rules.attr("groups_per_item").cast<int64_t>();
  p.relative = network.attr("relative").cast<int64_t>();
  if (p.relative) {
    const Tensor points(network.attr("points"));
    p.points = static_cast<float*>(points.data), p.point_size = points.shape.size[2];
  }
  p.glimpses = network.attr("glimpses").cast<int64_t>();
  p.clip = network.attr("clip").cast<float>(), p.temperature = search.attr("temperature").cast<float>();
  p.inputs = static_cast<float*>(inputs.data), p.summary = static_cast<float*>(summary.data);
  p.first_input = data_of<float>(network.attr("first_input"));
  p.cell_weight = data_of<float>(network.attr("cell_weight")),
  p.cell_bias = data_of<float>(network.attr("cell_bias"));
  p.glimpse = decoder_attention(network.attr("glimpse")),
  p.pointer = decoder_attention(network.attr("pointer"));
  p.lengths = data_of<int64_t>(network.attr("lengths")),
  p.uniforms = data_of<double>(search.attr("uniforms"));
  p.indices = static_cast<int64_t*>(results.data), p.log_prob = data_of<float>(log_prob);
  Site(where).launch(&cpu::Kernels::decode, p);
}

}  // namespace

void bind_search(py::module_& module) {
  module.def("beam_step", beam_step);
  module.def("decode", decode);
}

}  // namespace ptr_fast::bindings
