// What each instruction set's files define, for its table of kernels.
#pragma once

#include "core/params.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

void attend(const AttendParams& params, int threads);
void attend_backward(const AttendParams& params, int threads);
void prepare_keys(const PrepareKeysParams& params, int threads);
void softmax(const SoftmaxParams& params, int threads);
void softmax_backward(const SoftmaxParams& params, int threads);
void sample(const SampleParams& params, int threads);
void beam_step(const BeamStepParams& params, int threads);
void decode(const DecodeParams& params, int threads);
void coverage(const CoverageParams& params, int threads);
void mixture_loss(const MixtureParams& params, int threads);
void word_log_probs(const WordParams& params, int threads);
void lstm(const LstmParams& params, int threads);
void lstm_backward(const LstmParams& params, int threads);
void peak(const PeakParams& params, int threads);

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
