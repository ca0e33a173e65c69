#include "cuda/rows.cuh"

namespace ptr_fast::cuda {
namespace {

template <int kHeld, bool kUnrounded = false>
struct Softmax {
  using Params = SoftmaxParams;
  static constexpr int kQuads = kHeld, kMostThreads = 1024;

  PTR_FAST_DEVICE Softmax(const Params& p, const Holding<kQuads>& holding, uint32_t row)
      : p(p), holding(holding), row(row) {
    holding.load_masked(x, p.x, p.mask, Place(p.grid, row));
  }

  PTR_FAST_DEVICE Summary summarize() const { return holding.summarize(x); }

  PTR_FAST_DEVICE void finish(const Summary& summary) {
    const Distribution distribution(summary);
    if (p.log) {
      for_elements<kQuads>([&](int i, int e) { x[i][e] = distribution.log_probability(x[i][e]); });
    } else {
      for_elements<kQuads>([&](int i, int e) { x[i][e] = distribution.probability(x[i][e]); });
    }
    holding.store(p.out, Place(p.grid, row), x);
    if constexpr (kUnrounded) holding.store(p.unrounded, Place(p.grid, row), x);
  }

  const Params& p;
  const Holding<kQuads>& holding;
  const uint32_t row;
  Quad x[kQuads];
};

// The output shows what was masked, so the mask is not needed. A gradient there may be NaN, and is dropped.
template <int kHeld>
struct SoftmaxBackward {
  using Params = SoftmaxParams;
  static constexpr int kQuads = kHeld, kMostThreads = 1024;

  PTR_FAST_DEVICE SoftmaxBackward(const Params& p, const Holding<kQuads>& holding, uint32_t row)
      : p(p), holding(holding), row(row) {
    const Place place(p.grid, row);
    holding.load(out, p.out, place);
    holding.load(grad, p.grad_out, place);
  }

  PTR_FAST_DEVICE bool masked(int i, int e) const { return out[i][e] == (p.log ? -kInf : 0.0f); }

  PTR_FAST_DEVICE Summary summarize() const {
    return {0, 0, 0, holding.sum([&](int i, int e) {
              return masked(i, e) ? 0.0f : grad[i][e] * (p.log ? 1.0f : out[i][e]);
            })};
  }

  PTR_FAST_DEVICE void finish(const Summary& summary) {
    for_elements<kQuads>([&](int i, int e) {
      const float y = out[i][e], g = grad[i][e];
      const float kept = p.log ? g - exp_below_zero(y) * summary.plain : y * (g - summary.plain);
      grad[i][e] = masked(i, e) ? 0.0f : kept;
    });
    holding.store(p.grad_x, Place(p.grid, row), grad);
  }

  const Params& p;
  const Holding<kQuads>& holding;
  const uint32_t row;
  Quad out[kQuads], grad[kQuads];
};

__global__ void merge_rows(const Summary* of_segments, int segments, Summary* of_rows) {
  const Summary all = merged(of_segments + int64_t{blockIdx.x} * segments, segments);
  if (threadIdx.x == 0) of_rows[blockIdx.x] = all;
}

template <class Narrow, class Wide>
void launch_softmax(const SoftmaxParams& p, const Stream& stream) {
  if (p.slots == 0) return;
  check_row_count(p.grid);
  const RowPlan plan = {0, p.grid.rows, p.slots,
                        rows_are_packed(p.slots, p.x, p.mask, p.out, p.unrounded, p.grad_out, p.grad_x)};
  p.slots < 4 * Wide::kQuads* kWarp ? launch_rows<Narrow>(stream, p, plan)
                                    : launch_rows<Wide>(stream, p, plan);
}

}  // namespace

void merge_segments(const Stream& stream, const RowPlan& plan, Summary* of_rows) {
  launch(stream, merge_rows, plan.rows, kWarp, plan.of_segments, plan.segments, of_rows);
}

void softmax(const SoftmaxParams& p, const Stream& stream) {
  // A second store leaves registers for fewer slots.
  if (p.unrounded.data) return launch_softmax<Softmax<2, true>, Softmax<4, true>>(p, stream);
  launch_softmax<Softmax<2>, Softmax<8>>(p, stream);
}

void softmax_backward(const SoftmaxParams& p, const Stream& stream) {
  launch_softmax<SoftmaxBackward<2>, SoftmaxBackward<4>>(p, stream);
}

}  // namespace ptr_fast::cuda
