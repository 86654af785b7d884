// The handler of SIGSEGV, which turns a touch of protected memory into a violation.
#pragma once

namespace runtime::sim {

class KernelMemory;

// Puts the handler in front of any other, which still gets the faults that are not about the GPU.
void catch_page_faults();

// Set while one of our kernels runs on this thread.
inline thread_local KernelMemory* running_kernel = nullptr;

}  // namespace runtime::sim
