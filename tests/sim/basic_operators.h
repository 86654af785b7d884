// The operators that allocate memory, or that move data between the host and the device.
#pragma once

namespace torch {
class Library;
}

namespace runtime::sim {

void register_basic_operators(torch::Library& aten);

}  // namespace runtime::sim
