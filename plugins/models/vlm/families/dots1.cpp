// dots.llm1 (rednote, 2025) has Qwen3's attention, and DeepSeek-V3's router and shared expert.
#include "families/family.h"

namespace vlm {

Family dots1() {
  Family family = qwen3();
  family.model_type = "dots1";
  family.architecture = "Dots1ForCausalLM";
  family.defaults.erase("head_dim");
  family.defaults.update({{"vocab_size", 152064},
                          {"hidden_size", 4608},
                          {"intermediate_size", 10944},
                          {"num_hidden_layers", 62},
                          {"max_position_embeddings", 2048},
                          {"max_window_layers", 62}});
  family.has_window_switch = false;
  // transformers has no defaults for the three counts, so they are the published model's.
  family.experts = {.defaults = {{"num_experts", 128},
                                 {"num_experts_per_tok", 6},
                                 {"n_shared_experts", 2},
                                 {"moe_intermediate_size", 1408},
                                 {"norm_topk_prob", false},
                                 {"first_k_dense_replace", 0},
                                 {"scoring_func", "sigmoid"}},
                    .fixed = {{"scoring_func", "sigmoid"}},
                    .expected = {{"moe_layer_freq", 1},
                                 {"topk_method", "noaux_tc"},
                                 {"scoring_func", keys::Json::array({"sigmoid", "noaux_tc"})}},
                    .count_keys = {"n_routed_experts", "num_local_experts"}};
  return family;
}

}  // namespace vlm
