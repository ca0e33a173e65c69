#include "cpu/kernels.h"

namespace ptr_fast::cpu {

namespace avx512 {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace neon {
extern const Kernels kernels;
}
namespace baseline {
extern const Kernels kernels;
}

const Kernels* const* supported_kernels() {
  static const Kernels* const* const supported = [] {
    static const Kernels* found[4] = {};
    int count = 0;
#if defined(__x86_64__)
    // Every processor with AVX2 and FMA also has F16C, which older compilers cannot ask about.
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
      found[count++] = &avx512::kernels;
    }
    if (has_avx2) found[count++] = &avx2::kernels;
#elif defined(__aarch64__)
    found[count++] = &neon::kernels;
#endif
    found[count] = &baseline::kernels;
    return found;
  }();
  return supported;
}

}  // namespace ptr_fast::cpu
