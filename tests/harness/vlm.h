#pragma once

#include "harness/workspace.h"

// A tiny Pixtral. Of seven samples two have images, so that most ranks and the second step have
// none.
class Vlm : public Workspace {
 public:
  Vlm();

  // `sizes` lists the height and width of each image of each sample.
  void write_conversations(const std::vector<std::vector<double>>& sizes,
                           int64_t spare_tokens = 0) const;
};

// A tiny Qwen-VL, whose family the settings below choose. Of seven samples three have images or
// videos, so that some ranks and the second step have none.
class QwenVl : public Workspace {
 public:
  static constexpr const char
      *kQwen2 = " model.model_type=qwen2_vl model.vision_embed_dim=16 ",
      *kQwen25 =
          " model.model_type=qwen2_5_vl model.vision_hidden_size=16 "
          "model.vision_intermediate_size=10 model.vision_window_size=4 "
          "model.vision_fullatt_block_indexes=1 ",
      *kQwen3 =
          " model.model_type=qwen3_vl model.vision_hidden_size=16 "
          "model.vision_intermediate_size=10 model.vision_num_position_embeddings=9 "
          "model.vision_deepstack_visual_indexes=[0,1] ";

  QwenVl();

  // `grids` lists the frames, height and width of each image or video of each sample, in patches.
  void write_conversations(const std::vector<std::vector<double>>& grids,
                           int64_t spare_tokens = 0) const;
};
