#pragma once

#include "harness/workspace.h"

// A tiny ControlNet on an exported base, with random noise and timesteps.
class Flux : public Workspace {
 public:
  Flux() {
    write("exp.toml", R"(
      run = {device = "cpu", timeout_seconds = 60}
      data = {plugin = "synthetic", samples = 11, shape = {height = 6, width = 4, text = 3}}
      train = {steps = 3, batch_samples = 5}
      optimizer = {name = "sgd", lr = 0.3}
      [model]
      plugin = "flux_controlnet"
      num_layers = 3
      num_single_layers = 2
      num_attention_heads = 2
      attention_head_dim = 8
      axes_dims_rope = [2, 2, 4]
      in_channels = 12
      joint_attention_dim = 6
      pooled_projection_dim = 5
      guidance_embeds = true
      controlnet_num_layers = 2
      controlnet_num_single_layers = 1
    )");
    validation = " validation.plugin=synthetic ";
    export_base("base", "");
  }

  void export_base(const std::string& folder, const std::string& settings) const {
    succeeds("export " + train("model.train_base=true " + settings).string() + " " + folder);
  }
};
