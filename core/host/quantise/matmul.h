#pragma once

#include "quantise/format.h"

namespace runtime {

// Returns a @ b.T + bias in `type`. The bias may be undefined. Emulation multiplies the dequantised
// values in fp32, on any device.
at::Tensor quantised_matmul(const Quantised& a, const Quantised& b, const at::Tensor& bias,
                            c10::ScalarType type, bool emulated);

// Returns the hardware that matmuls with this scaling need, or "" if the run's device has it.
std::string missing_hardware(Scaling scaling);

}  // namespace runtime
