// One query's kept slots. Everything after the listing works on them alone, packed side by side, so that what
// a masked key or value holds can reach no result.
#pragma once

#include "core/dropout.h"
#include "core/params.h"
#include "cpu/distribution.h"
#include "cpu/runtime.h"
#include "cpu/score.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

struct Row {
  const AttendParams* params;
  int64_t index;
  Coordinates at;
  int64_t count;        // of kept slots
  int32_t *slot, *key;  // theirs, by ascending slot; one array without candidates
  int64_t target;       // its position among them, or one of the two values below
  Form form;
  float* query;                    // as `form` wants it
  float *scores, *logits, *spare;  // room for every slot
  float* probabilities;

  static constexpr int64_t kIgnored = -1, kMasked = -2;

  static bool keeps_every_slot(const AttendParams& p, bool from_saved_scores) {
    return !p.candidates.data && !p.mask.data && !p.taken_at.data && !from_saved_scores;
  }

  int64_t offset(const Operand& operand) const { return offset_of(operand, params->grid, at); }

  // The position of the first kept slot that is at least `wanted`.
  int64_t position_of(int64_t wanted) const {
    int64_t low = 0, high = count;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      slot[middle] < wanted ? low = middle + 1 : high = middle;
    }
    return low;
  }

  void list_kept(bool from_saved_scores) {
    const AttendParams& p = *params;
    count = p.slots;
    if (!keeps_every_slot(p, from_saved_scores)) {
      list_slots(from_saved_scores);
      if (p.candidates.data) list_candidates();
      if (p.taken_at.data && !from_saved_scores) drop_taken();
    }
    if (p.target.data) find_target();
  }

  // From an operand over all slots to the kept ones, and back.
  void gather(float* packed, const Operand& from) const {
    if (count == params->slots) return read_row(packed, from, offset(from), from.slot_stride, count);
    const float* all = view_row(spare, from, offset(from), from.slot_stride, params->slots);
    for (int64_t i = 0; i < count; ++i) packed[i] = all[slot[i]];
    for (int64_t i = count; i < padded(count); ++i) packed[i] = 0;
  }

  void scatter(const Operand& to, const float* packed, float elsewhere) const {
    if (count == params->slots) return write_row(to, offset(to), to.slot_stride, packed, count);
    const bool plain = is_plain(to, to.slot_stride);
    float* all = plain ? floats_at(to, offset(to)) : spare;
    fill(all, params->slots, elsewhere);
    for (int64_t i = 0; i < count; ++i) all[slot[i]] = packed[i];
    if (!plain) write_row(to, offset(to), to.slot_stride, all, params->slots);
  }

  void make_logits() const {
    const AttendParams& p = *params;
    if (p.bias.data) gather(logits, p.bias);
    for (int64_t i = 0; i < count; i += kLanes) {
      store(logits + i,
            logits_of(load(scores + i), p.clip, p.temperature) + (p.bias.data ? load(logits + i) : Vec{}));
    }
    pad_logits(logits, count);
  }

  // to = packed, with the dropped slots zeroed and the others scaled up.
  void apply_dropout(float* to, const float* packed) const {
    const AttendParams& p = *params;
    const uint64_t seed = *static_cast<const uint64_t*>(p.seed.data);
    const float scale[2] = {0, 1 / (1 - p.dropout_p)};
    for (int64_t i = 0; i < count; ++i) {
      to[i] = packed[i] * scale[survives_dropout(seed, index * p.slots + slot[i], p.dropout_p)];
    }
  }

 private:
  void list_slots(bool from_saved_scores) {
    const AttendParams& p = *params;
    const auto list = [&](auto is_kept) {
      int64_t kept = 0;
      for (int32_t s = 0, slots = static_cast<int32_t>(p.slots); s < slots; ++s) {
        slot[kept] = s;
        kept += is_kept(s);
      }
      count = kept;
    };
    if (from_saved_scores) {
      list([saved = floats_at(p.scores, offset(p.scores))](int32_t s) { return saved[s] != -kInf; });
    } else if (p.mask.data) {
      const uint8_t* mask = static_cast<const uint8_t*>(p.mask.data) + offset(p.mask);
      list([mask, stride = p.mask.slot_stride](int32_t s) { return mask[s * stride] != 0; });
    } else {
      list([](int32_t) { return true; });
    }
  }

  void list_candidates() {
    const AttendParams& p = *params;
    const int64_t first = offset(p.candidates), listed = count;
    int64_t next = 0, kept = 0;
    for (int32_t s = 0; s < p.slots; ++s) {
      const int64_t candidate = index_at(p.candidates, first + s * p.candidates.slot_stride);
      if (candidate < -1 || candidate >= p.keys) index_out_of_range("candidates", candidate, p.keys);
      if (next == listed || slot[next] != s) continue;
      ++next;
      slot[kept] = s;
      key[kept] = static_cast<int32_t>(candidate);
      kept += candidate >= 0;
    }
    count = kept;
  }

  void drop_taken() {
    const AttendParams& p = *params;
    const int64_t first = offset(p.taken_at), step = index % p.steps;
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int32_t its_slot = slot[i], its_key = key[i];
      slot[kept] = its_slot;
      key[kept] = its_key;
      kept += index_at(p.taken_at, first + its_key * p.taken_at.slot_stride) >= step;
    }
    count = kept;
  }

  // A row whose loss is a constant keeps no slots, and so costs nothing.
  void find_target() {
    const int64_t wanted = index_at(params->target, offset(params->target));
    if (wanted >= params->slots) index_out_of_range("target", wanted, params->slots);
    target = wanted < 0 ? kIgnored : position_of(wanted);
    if (wanted >= 0 && (target == count || slot[target] != wanted)) target = kMasked;
    if (target < 0) count = 0;
  }
};

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
