// Reads torch tensors through their Python interface, so that the extension links no libtorch.
#pragma once

#include <pybind11/pybind11.h>

#include "core/operand.h"

namespace ptr_fast::bindings {

namespace py = pybind11;

struct Shape {
  static constexpr int kMaxRank = 64;  // torch's own limit

  Shape() = default;
  explicit Shape(py::handle sizes);
  int64_t from_end(int i) const { return size[rank - i]; }
  Shape without_last(int count) const {
    Shape shorter = *this;
    shorter.rank -= count;
    return shorter;
  }

  int rank = 0;
  int64_t size[kMaxRank];
};

struct Tensor {
  explicit Tensor(py::handle tensor_or_none);

  void move_to_end(int dim);
  int64_t elements() const;

  void* data = nullptr;  // null only for None
  DType dtype = DType::kFloat32;
  Shape shape;
  int64_t stride[Shape::kMaxRank];  // 0 where the size is 1
};

template <class T>
T* data_of(py::handle tensor) {
  return static_cast<T*>(Tensor(tensor).data);
}

// Lays tensors over the leading dimensions `rows`, aligned on the right as in broadcasting.
class Layout {
 public:
  // The dimensions in which `groups` (aligned on the left) is not 1 go first in the grid.
  explicit Layout(const Shape& rows, const Shape& groups = {});

  // The tensor's last `inner` dimensions are its slots and units. It lacks the last `skipped` of `rows`.
  Operand operator()(const Tensor& tensor, int inner, int skipped = 0) const;
  Operand operator()(py::handle tensor, int inner, int skipped = 0) const {
    return tensor.is_none() ? Operand{} : (*this)(Tensor(tensor), inner, skipped);
  }

  Grid grid{0, {}, 1};
  int64_t group_rows = 1;

 private:
  int rank_;
  int source_[kMaxGridRank];  // which of `rows` each dimension of the grid is
};

}  // namespace ptr_fast::bindings
