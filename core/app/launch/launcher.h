#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launch/rank_assignment.h"

namespace runtime {

// The arguments of every command that takes a config.
struct Invocation {
  std::string file;
  std::vector<std::string> overrides;
  std::optional<std::string> strategies;
  LaunchFlags launch;
  std::string command;
};

using RankWork = std::function<void(const World&)>;

// Runs `work` on the ranks that fall to this process, each with its share of the cores. If one
// fails, all are ended, and its error is thrown here. Call it before any thread starts or a GPU is
// touched: ranks are forked, which saves each from loading LibTorch again.
void launch(const LaunchFlags& flags, const RankWork& work);

// A job on this host alone. A single rank also gets a process, so that this can be called again.
void launch_apart(int ranks, const RankWork& work);

}  // namespace runtime
