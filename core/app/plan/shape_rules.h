// Many ATen operators have a kernel for meta tensors only in Python. These take their place.
#pragma once

namespace runtime {

void register_shape_rules();

}  // namespace runtime
