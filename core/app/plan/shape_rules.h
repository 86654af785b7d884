// Many ATen operators have a meta kernel only in Python. This registers C++ replacements.
#pragma once

namespace runtime {

void register_shape_rules();

}  // namespace runtime
