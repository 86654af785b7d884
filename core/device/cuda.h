// Everything that needs CUDA's headers. A build without CUDA links no_cuda.cpp instead.
#pragma once

#include <cstdint>
#include <string>

namespace runtime::cuda {

int device_count();
// Selects the GPU, and returns its name.
std::string use_device(int index);
bool has_bfloat16();
void* current_stream();
int64_t peak_allocated_bytes();

}  // namespace runtime::cuda
