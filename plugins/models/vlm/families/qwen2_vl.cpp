// Qwen2-VL (Wang et al., 2024): a ViT for images and videos of any size, on Qwen2 with M-RoPE.
#include "qwen/qwen_vl.h"

namespace vlm {
namespace {

class Qwen2Vl final : public QwenVl {
 public:
  static const keys::Table<Qwen2Vl>& table() {
    static const keys::Table<Qwen2Vl> table{
        {{keys::size("vision_embed_dim", "For qwen2_vl: the encoder's hidden size"),
          &Qwen2Vl::embed_dim_},
         {keys::size("vision_mlp_ratio", "For qwen2_vl: the MLP's size over the hidden size")
              .at_most(64),
          &Qwen2Vl::mlp_ratio_}},
        "vision_"};
    return table;
  }

  explicit Qwen2Vl(Config& config)
      : QwenVl(config, {.tower = {.depth = 32, .patch_size = 14, .hidden_act = "quick_gelu"},
                        .output_size_key = "hidden_size",
                        .processor = "Qwen2VLProcessor"}) {
    read_keys(table(), *this);
    check_width("vision_embed_dim", embed_dim_);
  }

 private:
  void add_units(Tower& tower) const override {
    tower.add_patch_embedding({.width = embed_dim_});
    for (int64_t block = 0; block < sizes().depth; ++block)
      tower.add_block({nullptr, "mlp.fc1", "mlp.fc2", mlp_ratio_ * embed_dim_, RT_NORM_LAYER});
    tower.add_merger({"merger", "ln_q", "mlp.0", "mlp.2", RT_NORM_LAYER});
  }

  int64_t embed_dim_ = 1280, mlp_ratio_ = 4;
};

}  // namespace

Family qwen2_vl() {
  Family family = qwen2();
  family.model_type = "qwen2_vl";
  family.architecture = "Qwen2VLForConditionalGeneration";
  family.defaults.update({{"vocab_size", 152064},
                          {"hidden_size", 8192},
                          {"intermediate_size", 29568},
                          {"num_hidden_layers", 80},
                          {"num_attention_heads", 64},
                          {"num_key_value_heads", 8},
                          {"max_window_layers", 80},
                          {"rms_norm_eps", 1e-5},
                          {"rope_theta", 1e6}});
  family.takes_head_dim = false;
  family.mrope = Mrope::kSections;
  return with_tower<Qwen2Vl>(family);
}

}  // namespace vlm
