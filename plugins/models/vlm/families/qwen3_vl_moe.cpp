// Qwen3-VL-MoE is Qwen3-VL with Qwen3-MoE's experts, whose weights it always normalises.
#include "families/family.h"

namespace vlm {

Family qwen3_vl_moe() {
  Family family = qwen3_vl();
  family.model_type = "qwen3_vl_moe";
  family.architecture = "Qwen3VLMoeForConditionalGeneration";
  family.defaults.erase("head_dim");
  family.defaults.update({{"hidden_size", 2048},
                          {"intermediate_size", 5632},
                          {"num_hidden_layers", 24},
                          {"num_attention_heads", 16},
                          {"num_key_value_heads", 16}});
  family.experts = qwen3_moe().experts;
  family.experts.defaults.erase("norm_topk_prob");
  family.experts.defaults.update(
      {{"num_experts", 60}, {"num_experts_per_tok", 4}, {"moe_intermediate_size", 1408}});
  family.experts.expected["norm_topk_prob"] = true;
  family.experts.is_stored_transposed = true;
  return family;
}

}  // namespace vlm
