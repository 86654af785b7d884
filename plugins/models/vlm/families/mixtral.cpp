// Mixtral (Jiang et al., 2024) is Mistral with experts in every block.
#include "families/family.h"

namespace vlm {

Family mixtral() {
  Family family = mistral();
  family.model_type = "mixtral";
  family.architecture = "MixtralForCausalLM";
  family.defaults.erase("sliding_window");
  family.defaults.update({{"rms_norm_eps", 1e-5}, {"rope_theta", 1e6}});
  family.experts = {
      .defaults = {{"num_experts", 8}, {"num_experts_per_tok", 2}, {"router_jitter_noise", 0.0}},
      .count_keys = {"num_local_experts", "num_experts"},
      .block = "block_sparse_moe",
      .projections = {"w1", "w3", "w2"}};
  return family;
}

}  // namespace vlm
