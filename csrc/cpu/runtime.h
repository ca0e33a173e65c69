// What kernels need of the standard library and OpenMP, compiled once for the baseline. Kernel files are
// compiled per instruction set and must include no library templates: the linker could hand their copy to the
// baseline.
#pragma once

#include "core/operand.h"

namespace ptr_fast::cpu {

// Calls body(context, part) for each part, side by side, with denormals flushed. Rethrows the first part's
// error.
void run_parts(int parts, int threads, void (*body)(const void*, int), const void* context);

void* allocate(int64_t bytes);  // aligned to a cache line
void release(void* memory);

// Asks for huge pages under a large output that is still untouched: page faults would cost more than the
// kernel.
void advise_huge_pages(void* memory, int64_t bytes);

// Moves the `keep` largest of `count` values to the front, largest first.
void sort_largest(uint64_t* values, int64_t count, int64_t keep);

[[noreturn]] void index_out_of_range(const char* argument, int64_t index, int64_t size);

}  // namespace ptr_fast::cpu
