#pragma once

#include "harness/workspace.h"

// A workspace whose exp.toml trains tests/fixtures/decoder.cpp under SGD.
struct Decoder : Workspace {
  Decoder() {
    write("exp.toml", R"([run]
device = "cpu"
timeout_seconds = 60
startup_timeout_seconds = 60
[model]
plugin = "decoder"
[data]
plugin = "tensors"
path = "samples.safetensors"
[train]
steps = 3
batch_samples = 5
[optimizer]
name = "sgd"
lr = 0.1
)");
  }
};
