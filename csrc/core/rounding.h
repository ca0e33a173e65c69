// When float32 is enough for query + key + features @ feature_weight.
#pragma once

#include "core/operand.h"

namespace ptr_fast {

// The largest Σ |feature · weight| whose rounding stays well inside the scores' bound of 1e-6. Each of the
// additions errs by about 3e-8 of its result, and the errors add in squares. The query and key need no limit:
// where tanh is not saturated, their sum is no larger than the features'.
static inline float feature_limit(int64_t count) {
  return 16 / __builtin_sqrtf(static_cast<float>(count + 3));
}

// How much more the gradients' bound of 2e-5 allows.
constexpr float kGradientSlack = 16;

}  // namespace ptr_fast
