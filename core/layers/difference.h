// How far a kernel's results may be from those of its reference implementation.
#pragma once

#include "device/device.h"

namespace runtime {

// Of an element, as a share of its tensor's largest; infinite if one is not finite.
double worst_difference(const Tensors& got, const Tensors& expected);
double allowed_kernel_error(c10::ScalarType type);

}  // namespace runtime
