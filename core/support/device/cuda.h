// Everything that needs CUDA's headers. A build without CUDA links no_cuda.cpp instead.
#pragma once

#include <cstdint>
#include <string>

namespace runtime::cuda {

// Returns "CUDA" or "CPU only".
const char* build_kind();
// Explains why no GPU is usable on a node with an NVIDIA driver, and what to change. The result is
// empty if a GPU is usable, if there is no driver, or if the user has hidden all GPUs.
std::string driver_problem();
int device_count();
// Returns the GPU's name in /sys/bus/pci/devices.
std::string pci_address(int index);
// Describes the driver, the libraries and each GPU, one to a line.
std::string describe();
// Selects the GPU, and returns its name.
std::string use_device(int index);

// Returns 90 for compute capability 9.0.
int compute_capability();
// Returns 12090 for CUDA 12.9.
int runtime_version();
inline bool has_bfloat16() {
  return compute_capability() >= 80;
}
void* current_stream();

struct MemoryUse {
  int64_t peak_allocated, peak_reserved;  // bytes
  int64_t retries;  // allocations that first had to wait for the device, and empty the cache
};
MemoryUse memory_use();
// Pins main memory for GPU `index`, and returns the error or an empty string. LibTorch's pinned
// allocator would round the size up to a power of two.
std::string pin(int index, void* memory, size_t bytes);
void unpin(void* memory);

}  // namespace runtime::cuda
