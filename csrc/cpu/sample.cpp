#include "cpu/distribution.h"
#include "cpu/entry_points.h"
#include "cpu/softmax_across.h"
#include "cpu/threads.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {
namespace {

void sample_rows(const SampleParams& p, Range rows) {
  Buffer<float> logits(padded(p.slots)), terms(padded(p.slots));
  RowCursor cursor(p.grid, rows.begin);
  for (int64_t row = rows.begin; row < rows.end; ++row, cursor.advance()) {
    const Vec peak =
        read_masked(logits, p.logits, cursor.offset(p.logits), p.mask, cursor.offset(p.mask), p.slots);
    const double uniform = static_cast<const double*>(p.uniform.data)[cursor.offset(p.uniform)];
    const Draw drawn = draw(logits, p.slots, shift_for(peak), uniform, terms);
    static_cast<int64_t*>(p.index.data)[cursor.offset(p.index)] = drawn.index;
    write_one(p.log_prob, cursor.offset(p.log_prob), drawn.log_prob);
  }
}

// `draw` with a row in each lane. The rows are short, so float32 holds their running sums well enough.
void sample_across(const SampleParams& p, Range range) {
  using across::kRows;
  constexpr float kJustUnderOne = 0x1.fffffep-1f;
  const int64_t end = p.slots * kRows;
  across::Tile tile(p.grid, p.slots);
  Buffer<float> all_logits(end), all_terms(end);
  float *logits = all_logits, *terms = all_terms, uniforms[kRows] = {}, log_probs[kRows];
  tile.for_tiles(range, [&] {
    tile.read(logits, p.logits, p.mask);
    const double* uniform = static_cast<const double*>(p.uniform.data) + tile.first_offset(p.uniform);
    int64_t* indices = static_cast<int64_t*>(p.index.data) + tile.first_offset(p.index);
    for (int64_t r = 0; r < tile.rows; ++r)
      uniforms[r] = static_cast<float>(uniform[r * tile.row_stride(p.uniform)]);
    for (int64_t r = 0; r < tile.rows; r += kLanes) {
      const Vec shift = across::shift_down(logits, r, end);
      Vec sum{}, passed{}, chosen = splat(-kInf);
      for (int64_t i = r; i < end; i += kRows)
        store(terms + i, exp(load(logits + i) - shift)), sum += load(terms + i);
      const Vec ahead = at_most(load(uniforms + r), splat(kJustUnderOne)) * sum;
      Ints index = Ints{} - 1;
      for (int32_t s = 0; s < p.slots; ++s) {
        const Vec x = load(logits + s * kRows + r), term = load(terms + s * kRows + r);
        const Ints take = sum == sum ? (term > 0) & (passed <= ahead) : (index < 0) & (x != -kInf);
        index = take ? Ints{} + s : index, chosen = take ? x : chosen;
        passed += term;
      }
      store(log_probs + r, log_probability(chosen, shift, log(sum)));
      for (int lane = 0; lane < kLanes && r + lane < tile.rows; ++lane)
        indices[(r + lane) * tile.row_stride(p.index)] = index[lane];
    }
    write_row(p.log_prob, tile.first_offset(p.log_prob), tile.row_stride(p.log_prob), log_probs, tile.rows);
  });
}

}  // namespace

void sample(const SampleParams& p, int threads) {
  const bool short_rows = 0 < p.slots && p.slots <= 32 && across::suits(p.grid, p.slots, p.logits);
  parallel_for(p.grid.rows, 2 * p.slots + (short_rows ? 10 : 100), threads,
               [&](Range rows) { short_rows ? sample_across(p, rows) : sample_rows(p, rows); });
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
