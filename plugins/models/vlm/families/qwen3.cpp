// Qwen3 (Yang et al., 2025) replaces Qwen2's biases with an RMSNorm over each query and key head.
#include "families/family.h"

namespace vlm {

Family qwen3() {
  Family family = qwen2();
  family.model_type = "qwen3";
  family.architecture = "Qwen3ForCausalLM";
  family.defaults["head_dim"] = 128;
  family.has_qkv_bias = false;
  family.has_qk_norm = family.takes_attention_bias = true;
  return family;
}

}  // namespace vlm
