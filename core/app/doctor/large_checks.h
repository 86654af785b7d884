// Checks the kernels on tensors of more than 2^31 elements, where a 32-bit index would overflow.
#pragma once

#include <functional>
#include <string>

namespace runtime {

// Reports how far each kernel's results for the last rows of such a tensor are from its results for
// those rows alone. It needs 48 GiB on the device.
void check_large_tensors(const std::function<void(const std::string& name, double error)>& report);

}  // namespace runtime
