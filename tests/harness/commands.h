// Commands that the tests of several models run on a workspace's exp.toml.
#pragma once

#include "harness/workspace.h"

// Runs `runtime verify` under every strategy, alone and combined.
void verify_everywhere(const Workspace& workspace, const std::string& settings);

// Returns the loss that `runtime eval` prints.
double val_loss(const Workspace& workspace, const std::string& settings,
                const std::string& config = "exp.toml");
