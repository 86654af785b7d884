#pragma once

#include <optional>
#include <string>

namespace runtime {

// Returns the tensor cores' peak FLOP/s on dense matmuls, from NVIDIA's data sheets, for a value of
// precision.compute. Returns nothing for fp32 or an unknown GPU.
std::optional<double> peak_flops(const std::string& gpu, const std::string& compute);

}  // namespace runtime
