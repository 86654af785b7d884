// Memory for a dry run: LibTorch's meta tensors, with their bytes counted as if they existed.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>

namespace runtime::dry {

// Starts counting the bytes of meta tensors.
void count_memory();
// Counts from zero again. A step that was stopped midway may have left tensors behind.
void forget_tensors();

// These return the bytes counted on the device, and those counted in main memory.
int64_t bytes_in_use();
int64_t bytes_in_main_memory();
// Returns the size of the tensor's storage, or 0 if that is freed, borrowed or in main memory.
int64_t bytes_owned(const at::Tensor& tensor);
// `observer` runs whenever the bytes in use are about to fall from a new peak.
void watch_peaks(std::function<void()> observer);

// An allocation that takes the bytes in use past the limit throws. Setting a limit returns whether
// that has happened under the previous one.
bool set_limit(int64_t bytes);

// Counts `tensor`'s storage as main memory, and returns the tensor.
at::Tensor move_to_main_memory(const at::Tensor& tensor);
bool is_in_main_memory(const at::Tensor& tensor);

// Counts compute, which `take_flops` returns and resets.
void add_flops(double flops);
double take_flops();

// Keeps the values of an integer tensor that came from main memory, since shapes may depend on
// them.
void remember_values(const at::Tensor& tensor, const at::Tensor& values);
// Returns the remembered values, or an undefined tensor if there are none.
at::Tensor known_values(const at::Tensor& tensor);

}  // namespace runtime::dry
