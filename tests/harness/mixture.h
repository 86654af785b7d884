#pragma once

#include "harness/workspace.h"

// A tiny Qwen3-MoE with its balancing loss, on the workspace's samples.
class Mixture : public Workspace {
 public:
  static constexpr const char* kSigmoid =
      " model.scoring_func=sigmoid model.n_group=3 model.topk_group=2 "
      "model.router_bias_update_rate=0.05 ";

  Mixture() {
    write("exp.toml", R"(
      run = {device = "cpu", timeout_seconds = 60}
      data = {plugin = "tensors", path = "samples.safetensors", shuffle = false}
      train = {steps = 3, batch_samples = 5}
      optimizer = {name = "sgd", lr = 0.1}
      [model]
      plugin = "vlm"
      model_type = "qwen3_moe"
      vocab_size = 33
      hidden_size = 32
      num_hidden_layers = 2
      num_attention_heads = 4
      num_key_value_heads = 2
      initializer_range = 0.2
      num_experts = 12
      num_experts_per_tok = 3
      moe_intermediate_size = 16
      aux_loss_coeff = 0.1
    )");
  }
};
