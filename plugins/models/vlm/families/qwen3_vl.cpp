// Qwen3-VL (Bai et al., 2025): a tower with learned positions, on Qwen3 with interleaved M-RoPE.
// DeepStack adds the features of some of its blocks to the outputs of the decoder's first layers.
// Each pair of a video's frames follows a timestamp in the text.
#include "qwen/qwen_vl.h"

namespace vlm {
namespace {

class Qwen3Vl final : public QwenVl {
 public:
  static const keys::Table<Qwen3Vl>& table() {
    static const keys::Table<Qwen3Vl> table{
        {{keys::size("vision_hidden_size", ""), &Qwen3Vl::hidden_size_},
         {keys::size("vision_intermediate_size", ""), &Qwen3Vl::intermediate_size_},
         {keys::size("vision_num_position_embeddings",
                     "For qwen3_vl: the size of the encoder's square grid of learned positions"),
          &Qwen3Vl::num_position_embeddings_},
         {block_list("vision_deepstack_visual_indexes",
                     "For qwen3_vl: the encoder's blocks that feed the decoder's first layers"),
          &Qwen3Vl::deepstack_visual_indexes_}},
        "vision_"};
    return table;
  }

  explicit Qwen3Vl(Config& config)
      : QwenVl(config, {.tower = {.depth = 27, .patch_size = 16, .hidden_act = "gelu_pytorch_tanh"},
                        .processor = "Qwen3VLProcessor",
                        .has_nested_files = true}) {
    read_keys(table(), *this);
    check_width("vision_hidden_size", hidden_size_);
  }

 private:
  Timing timing() const override { return {.has_timestamps = true}; }

  VideoProcessor video_processor() const override {
    rt::chat::VideoSettings videos{.limits_whole_clip = true, .max_tokens = 768};
    videos.frames.min_pixels = int64_t{128} * 32 * 32;
    videos.frames.max_pixels = int64_t{768} * 32 * 32;
    videos.frames.mean = videos.frames.deviation = {0.5, 0.5, 0.5};
    return {"Qwen3VLVideoProcessor", videos};
  }

  void add_units(Tower& tower) const override {
    tower.add_patch_embedding(
        {.width = hidden_size_, .has_bias = true, .positions = num_position_embeddings_});
    const auto& indexes = deepstack_visual_indexes_;
    const auto merger = [](std::string name, bool norms_cells) {
      return Tower::Merger{std::move(name), "norm",        "linear_fc1",
                           "linear_fc2",    RT_NORM_LAYER, norms_cells};
    };
    std::vector<Tower::Merger> deepstack;
    for (size_t i = 0; i < indexes.size(); ++i)
      deepstack.push_back(merger(rt::text("deepstack_merger_list.", i), /*norms_cells=*/true));
    std::vector<bool> runs(indexes.size());
    for (int64_t block = 0; block < sizes().depth; ++block) {
      tower.add_block(
          {nullptr, "mlp.linear_fc1", "mlp.linear_fc2", intermediate_size_, RT_NORM_LAYER});
      const size_t i = std::ranges::find(indexes, block) - indexes.begin();
      if (i == indexes.size() || tower.deepstack_count() == decoder().num_hidden_layers) continue;
      tower.add_deepstack_merger(deepstack[i]);
      runs[i] = true;
    }
    tower.add_merger(merger("merger", /*norms_cells=*/false));
    for (size_t i = 0; i < indexes.size(); ++i) {
      if (!runs[i]) tower.add_unused_merger(deepstack[i]);
    }
  }

  int64_t hidden_size_ = 1152, intermediate_size_ = 4304, num_position_embeddings_ = 2304;
  std::vector<int64_t> deepstack_visual_indexes_{8, 16, 24};
};

}  // namespace

Family qwen3_vl() {
  Family family = qwen3();
  family.model_type = "qwen3_vl";
  family.architecture = "Qwen3VLForConditionalGeneration";
  family.defaults.update({{"max_position_embeddings", 128000}, {"rope_theta", 5e5}});
  family.windows = Windows::kNone;
  family.mrope = Mrope::kInterleaved;
  return with_tower<Qwen3Vl>(family);
}

}  // namespace vlm
