#pragma once

#include "quantise/format.h"

namespace runtime {

// a b' + bias, in `type`. The bias may be undefined. Emulated, it multiplies the restored values in
// fp32, on any device.
at::Tensor product(const Quantised& a, const Quantised& b, const at::Tensor& bias,
                   c10::ScalarType type, bool emulated);

// What the run's device lacks for products of that kind; empty if it has them.
std::string missing_hardware(Scaling scaling);

}  // namespace runtime
