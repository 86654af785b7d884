// Everything that needs CUDA's headers. A build without CUDA links no_cuda.cpp instead.
#pragma once

#include <cstdint>
#include <string>

namespace runtime::cuda {

int device_count();
// The driver, the libraries and each GPU, one to a line.
std::string describe();
// Selects the GPU, and returns its name.
std::string use_device(int index);

// 90 for 9.0
int compute_capability();
// 12090 for 12.9
int runtime_version();
inline bool has_bfloat16() {
  return compute_capability() >= 80;
}
void* current_stream();
int64_t peak_allocated_bytes();
// Lets GPU `index` copy to this main memory directly. LibTorch's own pinned memory would be rounded
// up to a power of two.
// Gives why that failed, or nothing.
std::string pin(int index, void* memory, size_t bytes);
void unpin(void* memory);

}  // namespace runtime::cuda
