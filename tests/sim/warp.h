// A warp of 32 lanes, or a block of them, on one thread. Each lane is a fiber, which yields at
// every shuffle.
#pragma once

#include <functional>
#include <string_view>

namespace runtime::sim {

// `kernel` is for messages.
void run_warp(std::string_view kernel, int lanes, const std::function<void(int lane)>& body);

}  // namespace runtime::sim
