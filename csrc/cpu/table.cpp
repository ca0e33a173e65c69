#include "cpu/entry_points.h"
#include "cpu/kernels.h"

namespace ptr_fast::cpu::PTR_FAST_ISA {

extern const Kernels kernels = {PTR_FAST_ISA_NAME,
                                attend,
                                attend_backward,
                                prepare_keys,
                                softmax,
                                softmax_backward,
                                sample,
                                beam_step,
                                decode,
                                coverage,
                                mixture_loss,
                                word_log_probs,
                                lstm,
                                lstm_backward,
                                peak};

}  // namespace ptr_fast::cpu::PTR_FAST_ISA
