// Memory for a dry run: LibTorch's meta tensors, with their bytes counted as if they existed.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>

namespace runtime::dry {

// From here on, meta tensors are counted.
void count_memory();

// On the device, and apart from that in main memory.
int64_t bytes_in_use();
int64_t bytes_in_main_memory();
// Of the storage under `tensor`: 0 if it is freed, borrowed or in main memory.
int64_t bytes_owned(const at::Tensor& tensor);
// `observer` runs whenever the bytes in use are about to fall from a new peak.
void watch_peaks(std::function<void()> observer);

// Counts `tensor`'s storage as main memory, and gives it.
at::Tensor move_to_main_memory(const at::Tensor& tensor);
bool is_in_main_memory(const at::Tensor& tensor);

// Integers from main memory stay known, since shapes may depend on them.
void remember_values(const at::Tensor& tensor, const at::Tensor& values);
// Undefined if they are not known.
at::Tensor known_values(const at::Tensor& tensor);

}  // namespace runtime::dry
