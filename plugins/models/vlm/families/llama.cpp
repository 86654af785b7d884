// Llama (Touvron et al., 2023): RMSNorm, rotary positions, grouped-query attention and SwiGLU.
#include "families/family.h"

namespace vlm {

Family llama() {
  return {.model_type = "llama",
          .architecture = "LlamaForCausalLM",
          .takes_attention_bias = true,
          .takes_mlp_bias = true};
}

}  // namespace vlm
