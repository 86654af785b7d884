// Pinned main memory. While a copy that the host has not waited for reads it, its pages are
// read-only, and while one writes it they cannot be touched at all.
#pragma once

#include <c10/core/Allocator.h>

#include "history.h"

namespace runtime::sim {

c10::Allocator& pinned_allocator();
// As cudaHostRegister. Gives why that failed, or nothing.
std::string pin(void* memory, size_t bytes);
void unpin(void* memory);
bool is_pinned(const void* address);

// Runs `copy`, which uses these pinned bytes on behalf of a stream.
void copy_with_pinned(const void* address, int64_t bytes, const Use& use,
                      const std::function<void()>& copy);
// After a wait of the host.
void release_finished_copies();
// For a page fault: it is a violation if a copy is why the address was protected.
void check_pinned_access(const void* address);

}  // namespace runtime::sim
