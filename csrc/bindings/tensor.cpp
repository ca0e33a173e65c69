#include "bindings/tensor.h"

#include <algorithm>
#include <string>

namespace ptr_fast::bindings {
namespace {

// Made once and never freed: looking names up anew would double the cost of a small call.
struct Names {
  PyObject *data_ptr = PyUnicode_InternFromString("data_ptr"), *dtype = PyUnicode_InternFromString("dtype");
  PyObject *shape = PyUnicode_InternFromString("shape"), *stride = PyUnicode_InternFromString("stride");
  PyObject* dtypes[7];  // in the order of DType

  Names() {
    const auto torch = py::module_::import("torch");
    int i = 0;
    for (const char* name : {"float32", "bfloat16", "float16", "float64", "bool", "int32", "int64"}) {
      dtypes[i++] = py::object(torch.attr(name)).release().ptr();
    }
  }
};

const Names& names() {
  // Not a guarded static: the import may hand the GIL to a thread that then waits for the guard.
  static const Names* made = nullptr;
  if (!made) made = new Names;
  return *made;
}

py::object checked(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

}  // namespace

Shape::Shape(py::handle sizes) {
  if (!PyTuple_Check(sizes.ptr()) || PyTuple_GET_SIZE(sizes.ptr()) > kMaxRank) {
    throw py::value_error("a shape must be a tuple of at most 64 sizes");
  }
  rank = static_cast<int>(PyTuple_GET_SIZE(sizes.ptr()));
  for (int d = 0; d < rank; ++d) size[d] = PyLong_AsLongLong(PyTuple_GET_ITEM(sizes.ptr(), d));
  if (PyErr_Occurred()) throw py::error_already_set();
}

Tensor::Tensor(py::handle tensor) {
  if (tensor.is_none()) return;
  const Names& name = names();
  shape = Shape(checked(PyObject_GetAttr(tensor.ptr(), name.shape)));
  const Shape strides(checked(PyObject_CallMethodNoArgs(tensor.ptr(), name.stride)));
  for (int d = 0; d < shape.rank; ++d) stride[d] = shape.size[d] == 1 ? 0 : strides.size[d];

  const auto* known = std::find(name.dtypes, std::end(name.dtypes),
                                checked(PyObject_GetAttr(tensor.ptr(), name.dtype)).ptr());
  if (known == std::end(name.dtypes)) throw py::type_error("the kernels do not take this dtype");
  dtype = static_cast<DType>(known - name.dtypes);

  data = PyLong_AsVoidPtr(checked(PyObject_CallMethodNoArgs(tensor.ptr(), name.data_ptr)).ptr());
  if (elements() == 0) {
    alignas(64) static char nothing[64];
    data = nothing;
    std::fill_n(stride, shape.rank, 0);
  } else if (!data) {
    throw py::value_error("the kernels were given a tensor without memory");
  } else if (std::find(strides.size, strides.size + shape.rank, 1) == strides.size + shape.rank &&
             tensor.attr("is_neg")().cast<bool>()) {
    // Such a view of a complex tensor has no unit stride, and its memory holds the opposite sign.
    throw py::value_error("the kernels cannot read a lazily negated view; call .resolve_neg() on it first");
  }
}

void Tensor::move_to_end(int dim) {
  if (!data) return;
  std::rotate(shape.size + dim, shape.size + dim + 1, shape.size + shape.rank);
  std::rotate(stride + dim, stride + dim + 1, stride + shape.rank);
}

int64_t Tensor::elements() const {
  int64_t count = 1;
  for (int d = 0; d < shape.rank; ++d) count *= shape.size[d];
  return count;
}

Layout::Layout(const Shape& rows, const Shape& groups) : rank_(rows.rank) {
  for (const bool outer : {true, false}) {
    for (int d = 0; d < rows.rank; ++d) {
      if (rows.size[d] == 1 || outer != (d < groups.rank && groups.size[d] != 1)) continue;
      if (grid.rank == kMaxGridRank) {
        throw py::value_error("at most " + std::to_string(kMaxGridRank) +
                              " leading dimensions may be larger than 1; flatten some of them");
      }
      source_[grid.rank] = d;
      grid.size[grid.rank++] = rows.size[d];
      grid.rows *= rows.size[d];
      if (!outer) group_rows *= rows.size[d];
    }
  }
}

Operand Layout::operator()(const Tensor& tensor, int inner, int skipped) const {
  if (!tensor.data) return {};
  Operand operand{tensor.data, tensor.dtype, {}, 0, 0};
  const int leading = tensor.shape.rank - inner;
  for (int g = 0; g < grid.rank; ++g) {
    const int d = source_[g] - (rank_ - skipped - leading);
    if (d >= 0 && d < leading) operand.grid_stride[g] = tensor.stride[d];
  }
  if (inner > 0)
    operand.slot_stride = tensor.stride[leading], operand.unit_stride = tensor.stride[leading + inner - 1];
  return operand;
}

}  // namespace ptr_fast::bindings
