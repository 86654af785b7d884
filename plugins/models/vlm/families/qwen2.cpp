// Qwen2 and Qwen2.5 (Yang et al., 2024) are Llama with biases on the queries, keys and values.
#include "families/family.h"

namespace vlm {

Family qwen2() {
  return {.model_type = "qwen2",
          .architecture = "Qwen2ForCausalLM",
          .defaults = {{"vocab_size", 151936},
                       {"intermediate_size", 22016},
                       {"max_position_embeddings", 32768},
                       {"num_key_value_heads", 32},
                       {"sliding_window", 4096},
                       {"max_window_layers", 28}},
          .windows = Windows::kFromMaxWindowLayers,
          .has_window_switch = true,
          .has_qkv_bias = true};
}

}  // namespace vlm
