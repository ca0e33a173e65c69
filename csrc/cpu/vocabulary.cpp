// A softmax over a large vocabulary together with the products around it. Threads share out the words, so
// each reads only its part of the table.
#include "cpu/distribution.h"
#include "cpu/entry_points.h"
#include "cpu/products.h"
#include "cpu/threads.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {
namespace {

constexpr int kPanel = 2 * kLanes, kTall = 6;  // the sums of one product fill twelve registers
constexpr int64_t kTileWords = 96, kBlockRows = 192;
constexpr int64_t kSlopeStride = kBlockRows + 16;  // spreads a column over the cache's sets

// to[r][:kPanel] (+)= Σ_d left[r · row_stride + d · depth_stride] · right[d · right_stride][:kPanel]
template <bool kAdd, int kRows = kTall>
PTR_FAST_INLINE void product(float* to, int64_t to_stride, const float* left, int64_t row_stride,
                             int64_t depth_stride, const float* right, int64_t right_stride, int64_t depth) {
  Vec sums[kRows][2] = {};
  multiply_tile(
      sums, depth, [=](int r, int64_t d) PTR_FAST_LAMBDA { return left[r * row_stride + d * depth_stride]; },
      [=](int64_t d, int c) PTR_FAST_LAMBDA { return load(right + d * right_stride + c * kLanes); });
  for (int r = 0; r < kRows; ++r) {
    for (int c = 0; c < 2; ++c) {
      float* at = to + r * to_stride + c * kLanes;
      store(at, kAdd ? load(at) + sums[r][c] : sums[r][c]);
    }
  }
}

// The same for any number of rows whose factors lie side by side.
template <bool kAdd, int kRows = kTall>
PTR_FAST_INLINE void products(int64_t rows, float* to, int64_t to_stride, const float* left,
                              int64_t row_stride, const float* right, int64_t right_stride, int64_t depth) {
  for (; rows >= kRows; rows -= kRows, to += kRows * to_stride, left += kRows * row_stride)
    product<kAdd, kRows>(to, to_stride, left, row_stride, 1, right, right_stride, depth);
  if constexpr (kRows > 1) {
    if (rows) products<kAdd, kRows - 1>(rows, to, to_stride, left, row_stride, right, right_stride, depth);
  }
}

// [rows, width] -> [width / kPanel, rows, kPanel]
void pack_panels(float* to, const float* from, int64_t rows, int64_t width) {
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t d = 0; d < width; d += kPanel)
      __builtin_memcpy(to + d * rows + r * kPanel, from + r * width + d, kPanel * sizeof(float));
  }
}

// Asks for piece `piece` of `pieces`, so that memory is fetched while the products run.
void prefetch(const float* from, int64_t count, int64_t piece, int64_t pieces) {
  for (int64_t i = count * piece / pieces; i < count * (piece + 1) / pieces; i += 16)
    __builtin_prefetch(from + i, 0, 2);
}

// Takes a block of rows at a time over the table twice: for the exponentials of its logits, which are kept,
// each tile of words with its own shift, and then for the gradients.
class MixtureLoss {
 public:
  MixtureLoss(const MixtureParams& p, int threads)
      : p_(p),
        threads_(threads),
        tiles_(divide_up(p.words, kTileWords)),
        parts_(parts_for(tiles_, kTileWords * p.width * smaller(p.rows, kBlockRows) / 8, threads)),
        terms_(tiles_ * kTileWords * smaller(round_up(p.rows, kPanel), kBlockRows)),
        peaks_(tiles_ * kBlockRows),
        sums_(tiles_ * kBlockRows),
        x_panels_(kBlockRows * p.width),
        grad_x_(parts_ * kBlockRows * p.width) {}

  void run(int64_t first) {
    first_ = first, rows_ = smaller(kBlockRows, p_.rows - first), lanes_ = round_up(rows_, kPanel);
    const int64_t width = p_.width;
    const float* x = p_.x + first * width;
    x_panels_.zeroed(kBlockRows * width);
    for (int64_t r = 0; r < rows_; ++r) {
      for (int64_t d = 0; d < width; ++d)
        x_panels_[(r / kPanel * width + d) * kPanel + r % kPanel] = x[r * width + d];
    }
    for_parts(parts_, threads_, [&](int part) {
      for (Range tiles = share_of(tiles_, part, parts_); tiles.begin < tiles.end; ++tiles.begin)
        exponentiate(tiles.begin);
    });
    mix();
    if (!p_.grad_x) return;
    pack_panels(x_panels_, x, rows_, width);
    grad_x_.zeroed(parts_ * kBlockRows * width);
    for_parts(parts_, threads_, [&](int part) {
      Buffer<float> slopes(kTileWords * kSlopeStride), table_panels(kTileWords * width);
      for (Range tiles = share_of(tiles_, part, parts_); tiles.begin < tiles.end; ++tiles.begin)
        differentiate(tiles.begin, slopes, table_panels, grad_x_ + part * kBlockRows * width);
    });
    for (int64_t i = 0; i < rows_ * width; i += kLanes) {
      Vec sum{};
      for (int part = 0; part < parts_; ++part) sum += load(grad_x_ + part * kBlockRows * width + i);
      store(p_.grad_x + first * width + i, sum);
    }
  }

 private:
  int64_t words_in(int64_t tile) const {
    return larger<int64_t>(0, smaller(kTileWords, p_.words - tile * kTileWords));
  }
  float* terms_of(int64_t tile) const {
    return terms_ + tile * kTileWords * lanes_;
  }  // [lanes / kPanel, kTileWords, kPanel]

  void exponentiate(int64_t tile) const {
    const int64_t words = words_in(tile), width = p_.width;
    const float* table = p_.table + tile * kTileWords * width;
    for (int64_t r = 0; r < lanes_; r += kPanel) {
      float* logits = terms_of(tile) + r * kTileWords;
      prefetch(table + words * width, words_in(tile + 1) * width, r / kPanel, lanes_ / kPanel);
      products<false>(words, logits, kPanel, table, width, x_panels_ + r * width, kPanel, width);
      for (int c = 0; c < kPanel; c += kLanes) {
        Vec peak = splat(-kInf), sum{};
        for (int64_t w = 0; w < words; ++w) peak = raise_to(peak, load(logits + w * kPanel + c));
        for (int64_t w = 0; w < words; ++w) {
          const Vec term = exp(load(logits + w * kPanel + c) - peak);
          store(logits + w * kPanel + c, term), sum += term;
        }
        store(peaks_ + tile * kBlockRows + r + c, peak), store(sums_ + tile * kBlockRows + r + c, sum);
      }
    }
  }

  // Finishes each row's results, and turns peaks_ into the factors from a tile's terms to its slopes.
  void mix() const {
    for (int64_t r = 0; r < rows_; r += kLanes) {
      const int count = static_cast<int>(smaller<int64_t>(kLanes, rows_ - r));
      Vec peak = splat(-kInf), sum{}, chosen{};
      for (int64_t at = r; at < tiles_ * kBlockRows; at += kBlockRows)
        peak = raise_to(peak, load(peaks_ + at));
      for (int64_t at = r; at < tiles_ * kBlockRows; at += kBlockRows) {
        store(peaks_ + at, exp(load(peaks_ + at) - peak));
        sum += load(peaks_ + at) * load(sums_ + at);
      }
      const int64_t row = first_ + r;
      for (int i = 0; i < count; ++i) {
        const float *x = p_.x + (row + i) * p_.width, *word = p_.table + p_.target[row + i] * p_.width;
        chosen[i] =
            sum_over(p_.width, [&](int64_t d, auto) PTR_FAST_LAMBDA { return load(x + d) * load(word + d); });
      }
      const Vec generated = load_first(p_.log_gate + row, count) + ((chosen - peak) - log(sum));
      const Vec other = load_first(p_.log_other + row, count), top = raise_to(generated, other);
      const Vec own = exp(generated - top), both = own + exp(other - top), share = own / both;
      store_first(p_.log_mixture + row, top + log(both), count), store_first(p_.share + row, share, count);
      for (int64_t at = r; at < tiles_ * kBlockRows; at += kBlockRows)
        store(peaks_ + at, load(peaks_ + at) * (share / sum));
    }
  }

  void differentiate(int64_t tile, float* slopes, float* table_panels, float* grad_x) const {
    const int64_t words = words_in(tile), width = p_.width, first_word = tile * kTileWords;
    for (int64_t r = 0; r < lanes_; r += kLanes) {
      const float* terms = terms_of(tile) + r / kPanel * kPanel * kTileWords + r % kPanel;
      const Vec factor = load(peaks_ + tile * kBlockRows + r);
      for (int64_t w = 0; w < words; ++w)
        store(slopes + w * kSlopeStride + r, load(terms + w * kPanel) * factor);
    }
    for (int64_t r = 0; r < rows_; ++r) {
      const int64_t w = p_.target[first_ + r] - first_word;
      if (w >= 0 && w < words) slopes[w * kSlopeStride + r] -= p_.share[first_ + r];
    }
    const float* table = p_.table + first_word * width;
    float* grad_table = p_.grad_table + first_word * width;
    pack_panels(table_panels, table, words, width);
    const int64_t groups = divide_up(rows_, kTall), pieces = width / kPanel * groups,
                  next = words_in(tile + 1);
    for (int64_t d = 0, piece = 0; d < width; d += kPanel) {
      int64_t r = 0;
      for (; r + kTall <= rows_; r += kTall, ++piece) {
        prefetch(grad_table, words * width, piece, pieces);
        prefetch(table + words * width, next * width, piece, pieces);
        prefetch(terms_of(tile + 1), next * lanes_, piece, pieces);
        product<true>(grad_x + r * width + d, width, slopes + r, 1, kSlopeStride, table_panels + d * words,
                      kPanel, words);
      }
      for (; r < rows_; ++r)
        product<true, 1>(grad_x + r * width + d, width, slopes + r, 1, kSlopeStride, table_panels + d * words,
                         kPanel, words);
    }
    for (int64_t d = 0; d < width; d += kPanel)
      products<true>(words, grad_table + d, width, slopes, kSlopeStride, x_panels_ + d * rows_, kPanel,
                     rows_);
  }

  const MixtureParams& p_;
  const int threads_;
  const int64_t tiles_;
  const int parts_;
  int64_t first_ = 0, rows_ = 0, lanes_ = 0;  // of the block; lanes_ counts its rows with their padding
  Buffer<float> terms_, peaks_, sums_, x_panels_, grad_x_;
};

}  // namespace

void mixture_loss(const MixtureParams& p, int threads) {
  if (p.rows == 0) return;
  MixtureLoss loss(p, threads);
  for (int64_t first = 0; first < p.rows; first += kBlockRows) loss.run(first);
}

void word_log_probs(const WordParams& p, int threads) {
  constexpr int64_t kWords = WordParams::kPanelWords;
  const int64_t size = kWords * p.width, groups = divide_up(p.rows, kTall);
  parallel_for(divide_up(p.words, kWords), size * (p.rows + 8) / 16, threads, [&](Range panels) {
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const float* table = p.panels + panel * size;
      for (int64_t r = 0; r < p.rows; r += kTall) {
        if (panel + 1 < panels.end) {
          prefetch(table + size, size, r / kTall, groups);
          for (int64_t row = r; row < smaller(r + kTall, p.rows); ++row)
            prefetch(p.out + row * p.out_stride + (panel + 1) * kWords, kWords, 0, 1);
        }
        for (int64_t w = 0; w < kWords; w += kPanel) {
          products<false>(smaller<int64_t>(kTall, p.rows - r), p.out + r * p.out_stride + panel * kWords + w,
                          p.out_stride, p.x + r * p.width, p.width, table + w, kWords, p.width);
        }
      }
    }
  });
  parallel_for(p.rows, p.words, threads, [&](Range rows) {
    for (int64_t r = rows.begin; r < rows.end; ++r) {
      float* logits = p.out + r * p.out_stride;
      for (int64_t w = p.words; w < p.out_stride; ++w) logits[w] = -kInf;
      const float shift = shift_of(logits, p.words),
                  rest = p.log_gate[r] - log_of(exp_sum(logits, p.words, shift));
      for (int64_t w = 0; w < p.words; w += kLanes) store(logits + w, (load(logits + w) - shift) + rest);
    }
  });
}

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
