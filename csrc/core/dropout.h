// Dropout as a pure function of a seed and a position, so that the backward pass need not store a mask.
#pragma once

#include "core/operand.h"

namespace ptr_fast {

// The SplitMix64 generator's output number `counter`.
PTR_FAST_SHARED uint64_t random_bits(uint64_t seed, uint64_t counter) {
  uint64_t z = seed + (counter + 1) * 0x9e3779b97f4a7c15ull;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebull;
  return z ^ (z >> 31);
}

// `position` is row · slots + slot.
PTR_FAST_SHARED bool survives_dropout(uint64_t seed, int64_t position, float p) {
  return static_cast<float>(static_cast<int32_t>(random_bits(seed, position) >> 40)) >= p * 16777216.0f;
}

}  // namespace ptr_fast
