#include <algorithm>

#include "bindings/launch.h"

namespace ptr_fast::bindings {
namespace {

// The tuples are ptr_fast.ops.attend_spec's Inputs, Options and Plan; these are their fields.
enum {
  kQuery,
  kKey,
  kV,
  kFeatures,
  kFeatureWeight,
  kBias,
  kValue,
  kCandidates,
  kMask,
  kTarget,
  kTakenAt,
  kSeed,
  kKeyExp,
  kKeyPeak
};
enum { kMode, kClip, kTemperature, kDropoutP };
constexpr int kDotAttention = 4;
enum { kRows, kGroups, kSlots };

py::handle item(const py::tuple& tuple, int index) {
  if (index >= PyTuple_GET_SIZE(tuple.ptr())) throw py::index_error("an argument tuple is too short");
  return PyTuple_GET_ITEM(tuple.ptr(), index);
}

struct Call {
  Call(const py::tuple& inputs, const py::tuple& options, const py::tuple& plan)
      : rows(item(plan, kRows)),
        groups(item(plan, kGroups)),
        lay(rows, groups),
        step_dims(rows.rank - groups.rank) {
    const Tensor key(item(inputs, kKey)), v(item(inputs, kV));
    const Tensor feature_weight(item(inputs, kFeatureWeight)), value(item(inputs, kValue));
    const int mode = item(options, kMode).cast<int>();
    p.products = mode == kDotAttention;
    p.mode = p.products ? AttendMode::kAttention : static_cast<AttendMode>(mode);
    p.clip = item(options, kClip).cast<float>();
    p.temperature = item(options, kTemperature).cast<float>();
    p.dropout_p = item(options, kDropoutP).cast<float>();

    p.grid = lay.grid, p.group_rows = lay.group_rows;
    p.steps = step_dims ? rows.from_end(1) : 1;
    p.slots = item(plan, kSlots).cast<int64_t>();
    p.keys = key.shape.from_end(2), p.hidden = key.shape.from_end(1);
    p.v_count = v.shape.rank == 2 ? v.shape.size[0] : 1;
    if (value.data) p.value_size = value.shape.from_end(1);
    if (feature_weight.data) {
      p.feature_count = feature_weight.shape.from_end(2);
      p.feature_weight_count = feature_weight.shape.rank == 3 ? feature_weight.shape.size[0] : 1;
    }

    p.query = lay(item(inputs, kQuery), 1);
    p.features = lay(item(inputs, kFeatures), 2);
    p.bias = lay(item(inputs, kBias), 1);
    p.candidates = lay(item(inputs, kCandidates), 1);
    p.mask = lay(item(inputs, kMask), 1);
    p.target = lay(item(inputs, kTarget), 0);
    p.seed = lay(item(inputs, kSeed), 0);
    p.key = lay(key, 2, step_dims);
    p.v = lay(v, 1, step_dims);
    p.feature_weight = lay(feature_weight, 2, step_dims);
    p.value = lay(value, 2, step_dims);
    p.taken_at = lay(item(inputs, kTakenAt), 1, step_dims);
    p.key_exp = lay(item(inputs, kKeyExp), 2, step_dims);
    p.key_peak = lay(item(inputs, kKeyPeak), 1, step_dims);
  }

  int out_dims() const { return p.mode == AttendMode::kCrossEntropy ? 0 : 1; }

  const Shape rows, groups;
  const Layout lay;
  const int step_dims;  // 1 if the rows end in the queries' dimension, which the keys' side lacks
  AttendParams p{};
};

void attend(const py::tuple& inputs, const py::tuple& options, const py::tuple& plan, py::handle out,
            py::handle weights, py::handle scores, py::handle where) {
  const Site site(where);
  Call call(inputs, options, plan);
  call.p.out = call.lay(site.output(out), call.out_dims());
  call.p.weights = call.lay(site.output(weights), 1);
  call.p.scores = call.lay(site.output(scores), 1);
  site.launch(&cpu::Kernels::attend, cuda::attend, call.p);
}

// `grads` has one entry for each of the first seven inputs.
void attend_backward(const py::tuple& inputs, const py::tuple& options, const py::tuple& plan,
                     py::handle scores, py::handle grad_out, py::handle grad_weights, const py::tuple& grads,
                     bool add_to_grad_key, bool add_to_grad_value, py::handle where) {
  const Site site(where);
  Call call(inputs, options, plan);
  AttendParams& p = call.p;
  const auto result = [&](int input, int inner, int skipped) {
    return call.lay(site.output(item(grads, input)), inner, skipped);
  };
  p.scores = call.lay(scores, 1);
  p.grad_out = call.lay(grad_out, call.out_dims());
  p.grad_weights = call.lay(grad_weights, 1);
  p.grad_query = result(kQuery, 1, 0);
  p.grad_features = result(kFeatures, 2, 0);
  p.grad_bias = result(kBias, 1, 0);
  p.grad_key = result(kKey, 2, call.step_dims);
  p.grad_value = result(kValue, 2, call.step_dims);
  p.grad_v = result(kV, 1, call.step_dims);
  p.grad_feature_weight = result(kFeatureWeight, 2, call.step_dims);
  p.add_to_grad_key = add_to_grad_key, p.add_to_grad_value = add_to_grad_value;
  site.launch(&cpu::Kernels::attend_backward, cuda::attend_backward, p);
}

// On the CPU: writes the sum or the mean of contiguous float32 losses, and returns what it divided by.
int64_t reduce_losses(py::handle losses, py::handle targets, bool mean, py::handle out) {
  const Tensor target(targets);
  const Layout lay(target.shape);
  const Operand slots = lay(target, 0);
  const float* loss = data_of<float>(losses);
  double sum = 0;
  int64_t counted = 0;
  const int last = std::max(lay.grid.rank - 1, 0);
  const int64_t run = lay.grid.rank ? lay.grid.size[last] : 1;
  for (int64_t row = 0; row < lay.grid.rows; row += run) {
    const int64_t first = offset_of(slots, lay.grid, coordinates_of(lay.grid, row));
    for (int64_t i = 0; i < run; ++i) {
      sum += loss[row + i];
      counted += mean && index_at(slots, first + i * slots.grid_stride[last]) >= 0;
    }
  }
  counted = std::max<int64_t>(counted, 1);
  *data_of<float>(out) = static_cast<float>(sum / static_cast<double>(counted));
  return counted;
}

void prepare_keys(py::handle keys, py::handle key_exp, py::handle key_peak, py::handle where) {
  const Site site(where);
  const Tensor key(keys);
  const Layout lay(key.shape.without_last(2));
  site.launch(&cpu::Kernels::prepare_keys, cuda::prepare_keys,
              PrepareKeysParams{lay.grid, key.shape.from_end(2), key.shape.from_end(1), lay(key, 2),
                                lay(site.output(key_exp), 2), lay(key_peak, 1)});
}

}  // namespace

void bind_attend(py::module_& module) {
  module.def("attend", attend);
  module.def("attend_backward", attend_backward);
  module.def("reduce_losses", reduce_losses);
  module.def("prepare_keys", prepare_keys);
}

}  // namespace ptr_fast::bindings
