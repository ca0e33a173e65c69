#include "cpu/runtime.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <functional>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#ifdef PTR_FAST_LIBGOMP
// What GCC makes of `#pragma omp parallel`. Clang would call its own runtime instead of torch's, and the two
// pools of threads would spin against each other.
extern "C" {
void GOMP_parallel(void (*body)(void*), void* context, unsigned threads, unsigned flags);
int omp_get_thread_num();
int omp_get_num_threads();
}
#endif

namespace ptr_fast::cpu {
namespace {

// Calls body(part) for each part. The threads take them in turn.
template <class Body>
void deal_parts(int parts, [[maybe_unused]] int threads, Body body) {
#ifdef PTR_FAST_LIBGOMP
  auto share = [&] {
    for (int part = omp_get_thread_num(); part < parts; part += omp_get_num_threads()) body(part);
  };
  // The whole team, even for fewer parts: libgomp ends and restarts threads when the size changes.
  GOMP_parallel([](void* context) { (*static_cast<decltype(share)*>(context))(); }, &share, threads, 0);
#else
  for (int part = 0; part < parts; ++part) body(part);
#endif
}

// Denormals are up to a hundred times slower on some processors. The caller gets its own setting back.
class FlushDenormals {
 public:
  explicit FlushDenormals(bool on = true) : saved_(read()) {
    write(on ? saved_ | kFlushBits : saved_ & ~kFlushBits);
  }
  ~FlushDenormals() { write(saved_); }

 private:
#if defined(__SSE__)
  static constexpr uint64_t kFlushBits = 0x8040;
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t control) { _mm_setcsr(static_cast<unsigned>(control)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlushBits = 1 << 24;
  static uint64_t read() {
    uint64_t control;
    asm volatile("mrs %0, fpcr" : "=r"(control));
    return control;
  }
  static void write(uint64_t control) { asm volatile("msr fpcr, %0" : : "r"(control)); }
#else
  static constexpr uint64_t kFlushBits = 0;
  static uint64_t read() { return 0; }
  static void write(uint64_t) {}
#endif
  uint64_t saved_;
};

// OpenMP's threads do not survive a fork, and a child that waits for them hangs.
bool in_forked_child = false;
[[maybe_unused]] const int fork_watch = pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });

thread_local Interruptible* current_call = nullptr;

// Ends the other threads' parts. The polling thread's own error is the one that is rethrown.
struct Stopped {};

int64_t milliseconds() {
#ifdef CLOCK_MONOTONIC_COARSE
  timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * int64_t{1000} + now.tv_nsec / 1000000;
#else
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
#endif
}

}  // namespace

Interruptible::Interruptible(void (*poll)()) : poll_(poll), outer_(current_call), owner_(&current_call) {
  current_call = this;
}
Interruptible::~Interruptible() { current_call = outer_; }

void check_interruption() {
  Interruptible* const call = current_call;
  if (!call) return;
  if (__atomic_load_n(&call->stopped_, __ATOMIC_RELAXED)) throw Stopped{};
  if (call->owner_ != &current_call) return;
  const int64_t now = milliseconds();
  if (now < call->next_poll_) return;
  if (std::exchange(call->next_poll_, now + 100) == 0) return;
  try {
    const FlushDenormals as_outside(false);
    call->poll_();
  } catch (...) {
    __atomic_store_n(&call->stopped_, true, __ATOMIC_RELAXED);
    throw;
  }
}

void run_parts(int parts, int threads, void (*body)(const void*, int), const void* context) {
  if (parts <= 1 || in_forked_child) {
    FlushDenormals flush;
    for (int part = 0; part < parts; ++part) body(context, part);
    return;
  }
  std::vector<std::exception_ptr> errors(parts);
  // Calls nest, and a thread that OpenMP starts now would inherit the flushing and keep it for torch.
  const FlushDenormals not_inherited(false);
  Interruptible* const call = current_call;
  deal_parts(parts, threads, [&](int part) {
    FlushDenormals flush;
    Interruptible* const before = std::exchange(current_call, call);
    try {
      body(context, part);
    } catch (const Stopped&) {
    } catch (...) {
      errors[part] = std::current_exception();
    }
    current_call = before;
  });
  for (const auto& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  check_interruption();  // calls nest, and the outer part must not go on with half a result
}

// Aligned by hand, since glibc's aligned allocation skips its per-thread cache and costs several times more.
void* allocate(int64_t bytes) {
  auto* block = static_cast<uint8_t*>(std::malloc(bytes + 64));
  if (!block) throw std::bad_alloc();
  const auto shift = static_cast<uint8_t>(64 - reinterpret_cast<std::uintptr_t>(block) % 64);
  block[shift - 1] = shift;
  advise_huge_pages(block, bytes);
  return block + shift;
}

void release(void* memory) {
  if (auto* aligned = static_cast<uint8_t*>(memory)) std::free(aligned - aligned[-1]);
}

void advise_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kHugePage = 2 << 20;
  if (bytes < static_cast<int64_t>(2 * kHugePage)) return;
  const auto start = reinterpret_cast<std::uintptr_t>(memory);
  const auto first = (start + kHugePage - 1) & ~(kHugePage - 1), last = (start + bytes) & ~(kHugePage - 1);
  madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

void sort_largest(uint64_t* values, int64_t count, int64_t keep) {
  keep = std::min(keep, count);
  std::nth_element(values, values + keep, values + count, std::greater<>());
  std::sort(values, values + keep, std::greater<>());
}

void index_out_of_range(const char* argument, int64_t index, int64_t size) {
  throw std::out_of_range(std::string(argument) + " holds " + std::to_string(index) +
                          ", but its indices must be from 0 to " + std::to_string(size - 1) +
                          ", or -1 for none");
}

}  // namespace ptr_fast::cpu
