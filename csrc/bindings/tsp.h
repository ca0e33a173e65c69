// Between NumPy's arrays and the solver's types.
#pragma once

#include <pybind11/numpy.h>

#include "tsp/problem.h"

namespace ptr_fast::tsp {

template <class T>
using Array = pybind11::array_t<T, pybind11::array::c_style>;
using Indices = Array<int64_t>;

inline std::vector<Link> edges_at(const int64_t* pairs, size_t count) {
  std::vector<Link> edges(count);
  for (size_t i = 0; i < count; ++i) edges[i] = {int(pairs[2 * i]), int(pairs[2 * i + 1])};
  return edges;
}

inline Indices to_array(const Order& order) {
  Indices array(order.size());
  std::copy(order.begin(), order.end(), array.mutable_data());
  return array;
}

}  // namespace ptr_fast::tsp
