// Commands that the tests of several models give, on a workspace's exp.toml.
#pragma once

#include "workspace.h"

// Under every strategy, alone and combined.
void verify_everywhere(const Workspace& workspace, const std::string& settings);

// What `runtime eval` prints.
double val_loss(const Workspace& workspace, const std::string& settings,
                const std::string& config = "exp.toml");
