// Commands that the tests of several models run on a workspace's exp.toml.
#pragma once

#include "harness/workspace.h"

// The rows of the matrix of models and layouts.
enum Verified : uint8_t {
  kVerifyGpt,
  kVerifyVlm,
  kVerifyLora,
  kVerifyFlux,
  kVerifyQwen2Vl,
  kVerifyQwen25Vl,
  kVerifyQwen3Vl,
  kVerifyAttentionDropout,
  kVerifyClasses,
  kVerifyNumbers,
  kVerifyResidues,
  kVerifiedCount
};

// Runs `runtime verify` under every strategy, alone and combined. Outside exhaustive runs, each
// model takes the combined layouts and a share of the others.
void verify_everywhere(const Workspace& workspace, Verified model, const std::string& settings);

// Returns the loss that `runtime eval` prints.
double val_loss(const Workspace& workspace, const std::string& settings,
                const std::string& config = "exp.toml");
