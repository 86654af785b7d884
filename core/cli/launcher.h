#pragma once

#include <functional>

#include "comm/world.h"

namespace runtime {

// Runs `work` on `ranks` local ranks, each with its share of the cores. If one fails, all are
// ended, and that rank's error is thrown here. Call it before any thread starts or a GPU is
// touched: ranks are forked, which saves each from loading LibTorch again.
void launch(int ranks, const std::function<void(const World&)>& work);

}  // namespace runtime
