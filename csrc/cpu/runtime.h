// What kernels need of the standard library and OpenMP, compiled once for the baseline. Kernel files are
// compiled per instruction set and must include no library templates: the linker could hand their copy to the
// baseline.
#pragma once

#include "core/operand.h"

namespace ptr_fast::cpu {

// Calls body(context, part) for each part, side by side, with denormals flushed. Rethrows the first part's
// error.
void run_parts(int parts, int threads, void (*body)(const void*, int), const void* context);

// While this lives, long kernels on this thread call `poll` ten times a second. What it throws ends them.
class Interruptible {
 public:
  explicit Interruptible(void (*poll)());
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  friend void check_interruption();
  void (*const poll_)();
  Interruptible* const outer_;
  const void* const owner_;
  int64_t next_poll_ = 0;
  bool stopped_ = false;
};

// Loops whose work outgrows their inputs call this at least every few milliseconds. It costs nanoseconds.
void check_interruption();

void* allocate(int64_t bytes);  // aligned to a cache line
void release(void* memory);

// Asks for huge pages under a large output that is still untouched: page faults would cost more than the
// kernel.
void advise_huge_pages(void* memory, int64_t bytes);

// Moves the `keep` largest of `count` values to the front, largest first.
void sort_largest(uint64_t* values, int64_t count, int64_t keep);

[[noreturn]] void index_out_of_range(const char* argument, int64_t index, int64_t size);

}  // namespace ptr_fast::cpu
