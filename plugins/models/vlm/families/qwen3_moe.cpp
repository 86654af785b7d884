// Qwen3-MoE (Yang et al., 2025) has Qwen3's attention, and no shared expert.
#include "families/family.h"

namespace vlm {

Family qwen3_moe() {
  Family family = qwen3();
  family.model_type = "qwen3_moe";
  family.architecture = "Qwen3MoeForCausalLM";
  family.defaults.erase("head_dim");
  family.defaults.erase("max_window_layers");
  family.defaults.update({{"hidden_size", 2048},
                          {"intermediate_size", 6144},
                          {"num_hidden_layers", 24},
                          {"num_key_value_heads", 4}});
  family.windows = Windows::kAll;
  family.experts = {
      .defaults = {{"num_experts", 128},
                   {"num_experts_per_tok", 8},
                   {"moe_intermediate_size", 768},
                   {"norm_topk_prob", false},
                   {"decoder_sparse_step", 1},
                   {"mlp_only_layers", keys::Json::array()}},
      // Qwen3-Coder's config states what this family never varies.
      .expected = {
          {"qkv_bias", false}, {"use_qk_norm", true}, {"shared_expert_intermediate_size", 0}}};
  return family;
}

}  // namespace vlm
