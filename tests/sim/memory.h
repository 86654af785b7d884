// Device memory is mapped twice. Tensors hold addresses that fault when they are touched, and the
// simulator computes through the other mapping.
#pragma once

#include <c10/core/Allocator.h>

#include "history.h"

namespace runtime::sim {

c10::Allocator& device_allocator();
int64_t peak_allocated_bytes();

bool is_on_device(const void* address);
// For messages: the size of the buffer there, and where it was allocated.
std::string describe_buffer(const void* address);
// The same byte in the mapping that the host may touch.
void* host_address(const void* address);

// Notes the use of these bytes, which must lie in one live buffer.
void use_memory(const void* address, int64_t bytes, const Use& use);
// As Tensor::record_stream: the buffer may be freed while `stream` still uses it.
void record_stream(const void* address, StreamId stream);

// Our kernels follow device addresses themselves, so their page faults show what they use. The
// first fault in a buffer allows reads, and a second one allows writes.
class KernelMemory {
 public:
  KernelMemory(std::string_view kernel, Tick tick) : kernel_(kernel), tick_(tick) {}

  void allow(const void* address);
  // Protects the buffers again, and notes their uses. Gives the sum of their sizes.
  int64_t close();

 private:
  std::string_view kernel_;
  Tick tick_;
  std::vector<std::pair<char*, bool>> opened_;  // each buffer, and whether it was written
};

}  // namespace runtime::sim
