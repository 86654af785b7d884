// The config keys of a mixture of experts, with transformers' names.
#pragma once

#include "families/family.h"

namespace vlm {

struct ExpertConfig {
  static std::vector<rt::Option> append_to(std::vector<rt::Option> options);

  // Reads the keys that `family` has, over its defaults. `stored` is null if there is no file.
  void read(const Family& family, const keys::JsonConfig* stored, const rt::Options& options);
  // Applies [model], and refuses what `family` cannot express. A Mixtral expert is `mlp_width`
  // wide.
  void finish(const Family& family, const rt::Options& options, int64_t layers, int64_t mlp_width);
  void write(const Family& family, keys::Json& json) const;

  bool is_sparse(int64_t layer) const;
  bool has_sigmoid_router() const { return scoring_func == "sigmoid"; }
  int64_t shared_width() const {
    return shared_expert_intermediate_size + n_shared_experts * moe_intermediate_size;
  }

  int64_t num_experts = 0, num_experts_per_tok = 0, moe_intermediate_size = 0;
  int64_t shared_expert_intermediate_size = 0, n_shared_experts = 0;
  int64_t decoder_sparse_step = 1, first_k_dense_replace = 0;
  std::vector<int64_t> mlp_only_layers;
  bool norm_topk_prob = true;
  double router_jitter_noise = 0;
  std::string scoring_func = "softmax";
  int64_t n_group = 1, topk_group = 1;
  double routed_scaling_factor = 1;
  double aux_loss_coeff = 0, bias_update_rate = 0;

 private:
  bool takes(const Family& family, const std::string& key) const;
  void check(const rt::Options& options) const;
};

}  // namespace vlm
