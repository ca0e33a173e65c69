#include "scheduler.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <cstring>
#include <stdexcept>
#include <vector>

namespace emulator {

State state;

namespace {

constexpr int kWarp = 32, kMostThreads = 1024;
constexpr size_t kStackBytes = 64 * 1024 + 320,
                 kMostSharedBytes = 48 * 1024;  // the odd size spreads cache sets

enum class Waits { kForWarp, kForBlock, kForever };

using Context = void* [5];

struct Thread {
  Context context;
  bool made;
  Waits waits;
  int line;  // of the block barrier
  unsigned exchanges, votes;
};

struct Shared {
  const void* declaration;
  std::vector<unsigned char> bytes;
};

Thread threads[kMostThreads];
Context scheduler;
const std::function<void()>* running_kernel;
std::vector<Shared> shared;
// Two of each, as the first thread to go on may reach the next exchange before the last has read this one.
uint64_t exchanged[2][kWarp];
bool votes[2];

// swapcontext would make a system call at each switch.
[[gnu::noipa]] void jump(Context to) { __builtin_longjmp(to, 1); }
[[gnu::noipa]] void switch_to(Context from, Context to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void wait(Waits waits) {
  threads[state.thread.x].waits = waits;
  switch_to(threads[state.thread.x].context, scheduler);
}

void thread_main() {
  while (true) {
    (*running_kernel)();
    wait(Waits::kForever);
  }
}

[[gnu::noipa]] void start(int number) {
  static char* const stacks = static_cast<char*>(
      mmap(nullptr, kMostThreads * kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks + number * kStackBytes, 0, kStackBytes};
  makecontext(&context, thread_main, 0);
  threads[number].made = true;
  setcontext(&context);
}

[[gnu::noipa]] void start_from_scheduler(int number) {
  if (!__builtin_setjmp(scheduler)) start(number);
}

[[noreturn]] void fail(const char* message) {
  for (Thread& thread : threads) thread.made = false;
  throw std::logic_error(message);
}

int64_t in_order(int64_t i, int64_t count) { return state.backwards ? count - 1 - i : i; }

// Runs a warp up to the next block barrier, or to its end.
void run_warp(int first) {
  do {
    for (int i = 0; i < kWarp; ++i) {
      const int number = state.thread.x = first + in_order(i, kWarp);
      threads[number].made ? switch_to(scheduler, threads[number].context) : start_from_scheduler(number);
    }
    for (int i = 1; i < kWarp; ++i) {
      if (threads[first + i].waits != threads[first].waits)
        fail("the lanes of a warp wait for different things");
    }
  } while (threads[first].waits == Waits::kForWarp);
}

void run_block(int count) {
  for (Shared& variable : shared) std::memset(variable.bytes.data(), 0xff, variable.bytes.size());
  for (int i = 0; i < count; ++i) threads[i].exchanges = threads[i].votes = threads[i].line = 0;
  for (unsigned barriers = 0;; ++barriers) {
    votes[barriers % 2] = false;
    for (int warp = 0; warp < count / kWarp; ++warp) run_warp(in_order(warp, count / kWarp) * kWarp);
    for (int i = 1; i < count; ++i) {
      if (threads[i].waits != threads[0].waits || threads[i].line != threads[0].line) {
        fail("the threads of a block wait at different barriers");
      }
    }
    if (threads[0].waits == Waits::kForever) return;
  }
}

bool is_dropped(const char* file, int line) {
  return line == state.dropped_line && std::strstr(file, state.dropped_file.c_str());
}

}  // namespace

void run(int64_t blocks, int count, const std::function<void()>& kernel) {
  if (blocks < 1 || blocks > INT32_MAX || count < 1 || count > kMostThreads || count % kWarp) {
    fail("a launch has an impossible size");
  }
  running_kernel = &kernel, state.grid_size.x = blocks, state.block_size.x = count;
  shared.clear();
  for (int64_t block = 0; block < blocks; ++block) {
    state.block.x = in_order(block, blocks);
    run_block(count);
  }
  size_t bytes = 0;
  for (const Shared& variable : shared) bytes += variable.bytes.size();
  if (bytes > kMostSharedBytes) fail("a block has too much shared memory");
}

bool block_barrier(bool vote, const char* file, int line) {
  if (is_dropped(file, line)) return vote;
  Thread& me = threads[state.thread.x];
  bool& any = votes[me.votes++ % 2];
  any |= vote, me.line = line;
  wait(Waits::kForBlock);
  return any;
}

void warp_barrier(const char* file, int line) {
  if (!is_dropped(file, line)) wait(Waits::kForWarp);
}

const uint64_t* exchange(uint64_t mine) {
  uint64_t* all = exchanged[threads[state.thread.x].exchanges++ % 2];
  all[state.thread.x % kWarp] = mine;
  wait(Waits::kForWarp);
  return all;
}

void* shared_memory(const void* declaration, size_t bytes) {
  for (Shared& variable : shared) {
    if (variable.declaration == declaration) return variable.bytes.data();
  }
  shared.push_back({declaration, std::vector<unsigned char>(bytes, 0xff)});
  return shared.back().bytes.data();
}

}  // namespace emulator
