#include <cstdlib>
#include <string>

#include "bindings/launch.h"

namespace ptr_fast::bindings {
namespace {

const cpu::Kernels* active = nullptr;

void use_instruction_set(const std::string& name) {
  std::string names;
  for (auto* const* kernels = cpu::supported_kernels(); *kernels; ++kernels) {
    if (name == (*kernels)->name) {
      active = *kernels;
      return;
    }
    names += (names.empty() ? "" : ", ") + std::string((*kernels)->name);
  }
  throw py::value_error("PTR_FAST_ISA is '" + name + "', but this processor runs only: " + names);
}

}  // namespace

const cpu::Kernels& active_kernels() {
  if (!active) {
    const char* wanted = std::getenv("PTR_FAST_ISA");
    use_instruction_set(wanted && *wanted ? wanted : cpu::supported_kernels()[0]->name);
  }
  return *active;
}

void bind_instruction_sets(py::module_& module) {
  module.def("instruction_set", [] { return active_kernels().name; });
  module.def("use_instruction_set", use_instruction_set);
  module.def("peak", [](int function, int64_t count, py::handle where) {
    Site(where).launch(&cpu::Kernels::peak, PeakParams{static_cast<PeakParams::Function>(function), count});
  });
  module.def("instruction_sets", [] {
    py::list names;
    for (auto* const* kernels = cpu::supported_kernels(); *kernels; ++kernels) names.append((*kernels)->name);
    return names;
  });
}

}  // namespace ptr_fast::bindings
