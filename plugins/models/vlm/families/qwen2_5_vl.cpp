// Qwen2.5-VL (Bai et al., 2025) gives Qwen2-VL's tower RMSNorm, SwiGLU and windowed attention. The
// time positions of a video count seconds, and no longer frames.
#include "qwen/qwen_vl.h"

namespace vlm {
namespace {

class Qwen25Vl final : public QwenVl {
 public:
  static const keys::Table<Qwen25Vl>& table() {
    static const keys::Table<Qwen25Vl> table{
        {{keys::size("vision_hidden_size", ""), &Qwen25Vl::hidden_size_},
         {keys::size("vision_intermediate_size", ""), &Qwen25Vl::intermediate_size_},
         {keys::size("vision_window_size", "For qwen2_5_vl: an attention window's side in pixels"),
          &Qwen25Vl::window_size_},
         {block_list("vision_fullatt_block_indexes",
                     "For qwen2_5_vl: the encoder's blocks that attend to a whole image"),
          &Qwen25Vl::fullatt_block_indexes_},
         {keys::size("vision_tokens_per_second",
                     "For qwen2_5_vl: the time positions per second of video")
              .at_most(1 << 10),
          &Qwen25Vl::tokens_per_second_}},
        "vision_"};
    return table;
  }

  explicit Qwen25Vl(Config& config)
      : QwenVl(config, {.tower = {.depth = 32, .patch_size = 14, .hidden_act = "silu"},
                        .processor = "Qwen2_5_VLProcessor"}) {
    read_keys(table(), *this);
    check_width("vision_hidden_size", hidden_size_);
    if (window_size_ < sizes().patching().cell_size())
      config.source.refuse("vision_window_size", "got ", window_size_, ", expected at least the ",
                           sizes().patching().cell_size(), " pixels of one token");
  }

 private:
  Timing timing() const override { return {.positions_per_second = tokens_per_second_}; }

  void add_units(Tower& tower) const override {
    tower.add_patch_embedding(
        {.width = hidden_size_, .window = window_size_ / sizes().patching().cell_size()});
    for (int64_t block = 0; block < sizes().depth; ++block)
      tower.add_block(
          {"mlp.gate_proj", "mlp.up_proj", "mlp.down_proj", intermediate_size_, RT_NORM_RMS},
          /*is_windowed=*/std::ranges::count(fullatt_block_indexes_, block) == 0);
    tower.add_merger({"merger", "ln_q", "mlp.0", "mlp.2", RT_NORM_RMS});
  }

  int64_t hidden_size_ = 3584, intermediate_size_ = 3420, window_size_ = 112,
          tokens_per_second_ = 4;
  std::vector<int64_t> fullatt_block_indexes_{7, 15, 23, 31};
};

}  // namespace

Family qwen2_5_vl() {
  Family family = qwen2_vl();
  family.model_type = "qwen2_5_vl";
  family.architecture = "Qwen2_5_VLForConditionalGeneration";
  return with_tower<Qwen25Vl>(family);
}

}  // namespace vlm
