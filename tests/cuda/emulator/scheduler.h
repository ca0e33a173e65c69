// Runs a CUDA launch on one CPU thread. Each CUDA thread has its own stack and runs for as long as it can, so
// threads and warps are as far out of step as the barriers allow, and a missing barrier shows in the results.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace emulator {

struct Index {
  unsigned x;
};

struct State {
  Index thread, block, block_size, grid_size;
  bool backwards;  // the order of blocks, warps and lanes
  std::string dropped_file;
  int dropped_line;  // the barrier that a test has taken out
};
extern State state;

// Throws if the geometry is one that CUDA refuses, or if threads wait for others that never come.
void run(int64_t blocks, int threads, const std::function<void()>& kernel);

bool block_barrier(bool vote, const char* file, int line);  // whether any thread voted true
void warp_barrier(const char* file, int line);
const uint64_t* exchange(uint64_t mine);  // what each of the warp's 32 lanes gave

// An allocation of its own for each `declaration`, full of NaN when a block starts.
void* shared_memory(const void* declaration, size_t bytes);

}  // namespace emulator
