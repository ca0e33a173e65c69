// The CPU back end as its callers see it: one table of kernels per instruction set.
#pragma once

#include "core/params.h"

namespace ptr_fast::cpu {

struct Kernels {
  const char* name;
  void (*attend)(const AttendParams&, int threads);
  void (*attend_backward)(const AttendParams&, int threads);
  void (*prepare_keys)(const PrepareKeysParams&, int threads);
  void (*softmax)(const SoftmaxParams&, int threads);
  void (*softmax_backward)(const SoftmaxParams&, int threads);
  void (*sample)(const SampleParams&, int threads);
  void (*beam_step)(const BeamStepParams&, int threads);
  void (*decode)(const DecodeParams&, int threads);
  void (*coverage)(const CoverageParams&, int threads);
  void (*mixture_loss)(const MixtureParams&, int threads);
  void (*word_log_probs)(const WordParams&, int threads);
  void (*lstm)(const LstmParams&, int threads);
  void (*lstm_backward)(const LstmParams&, int threads);
  void (*peak)(const PeakParams&, int threads);
};

// The tables that this processor can run, fastest first, ending in nullptr.
const Kernels* const* supported_kernels();

}  // namespace ptr_fast::cpu
