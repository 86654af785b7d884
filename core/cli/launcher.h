#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "comm/world.h"

namespace runtime {

constexpr int kMaxLocalRanks = 1024;

// The arguments of every command that takes a config.
struct Invocation {
  std::string file;
  std::vector<std::string> overrides;
  std::optional<std::string> strategies;
  int ranks = 1;
};

// Runs `work` on `ranks` local ranks, each with its share of the cores. If one fails, all are
// ended, and that rank's error is thrown here. Call it before any thread starts or a GPU is
// touched: ranks are forked, which saves each from loading LibTorch again.
void launch(int ranks, const std::function<void(const World&)>& work);

// The same, but a single rank also gets a process of its own, so that this can be called again.
void launch_apart(int ranks, const std::function<void(const World&)>& work);

}  // namespace runtime
