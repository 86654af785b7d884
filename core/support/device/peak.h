#pragma once

#include <optional>
#include <string>

namespace runtime {

// The tensor cores' rate on dense matrices, by NVIDIA's data sheets, for a value of
// precision.compute. Nothing for fp32, or for a GPU of another name.
std::optional<double> peak_flops(const std::string& gpu, const std::string& compute);

}  // namespace runtime
