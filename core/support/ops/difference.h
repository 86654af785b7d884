// Defines how far a kernel's results may be from those of its reference implementation.
#pragma once

#include "device/device.h"

namespace runtime {

// Returns the largest error of an element, relative to its tensor's largest magnitude. The result
// is infinite if an element is not finite.
double worst_difference(const Tensors& got, const Tensors& expected);
double allowed_kernel_error(c10::ScalarType type);

// Stops the run if a self-test's error is over the limit. `setting` names the override that
// disables the kernel.
void expect_close(const std::string& kernel, double error, double limit, const char* setting);

}  // namespace runtime
