#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launch/rank_assignment.h"

namespace runtime {

// Holds the arguments of every command that takes a config.
struct Invocation {
  std::string file;
  std::vector<std::string> overrides;
  std::optional<std::string> strategies;
  LaunchFlags launch;
  std::string command;
};

using RankWork = std::function<void(const World&)>;

// Runs `work` on the ranks assigned to this process, each with its share of the cores. If one
// fails, all are ended, and its error is thrown here. Call it before starting a thread or using a
// GPU: ranks are forked, which saves each from loading LibTorch again.
void launch(const LaunchFlags& flags, const RankWork& work);

// Runs a job on this node alone. Even a single rank is forked, so this can be called again.
void launch_isolated(int ranks, const RankWork& work);

}  // namespace runtime
