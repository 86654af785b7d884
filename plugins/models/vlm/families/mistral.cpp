// Mistral (Jiang et al., 2023) is Llama with a sliding window in every block.
#include "families/family.h"

namespace vlm {

Family mistral() {
  return {.model_type = "mistral",
          .architecture = "MistralForCausalLM",
          .defaults = {{"intermediate_size", 14336},
                       {"max_position_embeddings", 131072},
                       {"num_key_value_heads", 8},
                       {"sliding_window", 4096}},
          .windows = Windows::kAll};
}

}  // namespace vlm
