// Qwen1.5-MoE and Qwen2-MoE add a shared expert to the routed ones, with a gate of its own.
#include "families/family.h"

namespace vlm {

Family qwen2_moe() {
  Family family = qwen2();
  family.model_type = "qwen2_moe";
  family.architecture = "Qwen2MoeForCausalLM";
  family.defaults.update({{"hidden_size", 2048},
                          {"intermediate_size", 5632},
                          {"num_hidden_layers", 24},
                          {"num_attention_heads", 16},
                          {"num_key_value_heads", 16}});
  family.windows = Windows::kNone;  // No published model uses its windows in every other block.
  family.experts = {.defaults = {{"num_experts", 60},
                                 {"num_experts_per_tok", 4},
                                 {"moe_intermediate_size", 1408},
                                 {"shared_expert_intermediate_size", 5632},
                                 {"norm_topk_prob", false},
                                 {"decoder_sparse_step", 1},
                                 {"mlp_only_layers", keys::Json::array()}},
                    .expected = {{"qkv_bias", true}, {"use_sliding_window", false}},
                    .count_keys = {"num_experts"}};
  return family;
}

}  // namespace vlm
