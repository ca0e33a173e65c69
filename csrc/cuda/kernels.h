// The CUDA back end as its callers see it. Every function only queues work: none waits for the device.
#pragma once

#include "core/params.h"

namespace ptr_fast::cuda {

// Lends device memory in stream order: a block may be given back as soon as the kernels that use it are
// queued.
class Allocator {
 public:
  struct Block {
    void *data, *owner;
  };
  virtual Block take(int64_t bytes) const = 0;
  virtual void give_back(Block block) const = 0;

 protected:
  ~Allocator() = default;
};

// Makes `device` the current one for as long as it lives.
class Stream {
 public:
  Stream(int device, void* handle, const Allocator& allocator);
  Stream(const Stream&) = delete;
  ~Stream();

  void zero(void* data, int64_t bytes) const;

  void* const handle;
  const Allocator& allocator;
  int processors = 0;                       // multiprocessors, for deciding how finely to split work
  int64_t chunk_scores = int64_t{1} << 22;  // how many scores may exist at a time where none are kept

 private:
  int previous_device_ = -1;
};

// What happens between two steps of a pointer network's decoder. Everything is contiguous, and rows are
// [batch, width]. The new state of a row continues that of its parent, which has just chosen `token`.
struct AdvanceParams {
  int64_t batch, width, items, hidden, step, recurrent_stride;
  const int64_t *parent, *token;  // [rows]; each row may be its own parent, and the first step has no token
  const int64_t* lengths;         // [batch]
  const float* item_gates;        // [batch, items, 4·hidden]: what an item adds to the cell's gates
  const float* recurrent_gates;   // [rows, 4·hidden], with rows recurrent_stride apart
  const float* memory;            // [rows, hidden]
  const int32_t* chosen_at;       // [rows, items]: the step that chose each item, or `items`
  float *new_hidden, *new_memory;
  int32_t* new_chosen_at;
  uint8_t* open;  // [rows, items]: the next step's mask
};

const char* architectures();

void attend(const AttendParams&, const Stream&);
void attend_backward(const AttendParams&, const Stream&);
void prepare_keys(const PrepareKeysParams&, const Stream&);
void softmax(const SoftmaxParams&, const Stream&);
void softmax_backward(const SoftmaxParams&, const Stream&);
void sample(const SampleParams&, const Stream&);
void beam_step(const BeamStepParams&, const Stream&);
void advance(const AdvanceParams&, const Stream&);

}  // namespace ptr_fast::cuda
