// LLaVA's image encoder and the projector. Each image attends only to itself.
#pragma once

#include "llava/config.h"

namespace vlm {

// Its units write "features" to the carry, as [all image tokens, the decoder's width].
class Encoder {
 public:
  Encoder(rt::Model& model, const LlavaConfig& config, const Vision& owner);

  // Validates a sample's image sizes, and returns its number of image tokens.
  int64_t checked_rows(const rt::SampleView& sample) const;
  // `units` are the encoder's, and end with the projector.
  void count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const;

  components::Component tower, projector;

 private:
  struct Image {
    int64_t sample;
    int64_t index;         // within the sample
    int64_t down, across;  // in patches
  };

  // Returns the height and the width of each of a sample's images, without padding.
  std::vector<std::pair<int64_t, int64_t>> image_sizes(const rt::SampleView& sample) const;
  std::vector<Image> images_of(const rt::Pass& pass) const;
  rt::Stream rows_of(const rt::Pass& pass) const;
  rt::Tensor patches_of(const rt::Pass& pass, const std::vector<Image>& images) const;
  void embed(const rt::Pass& pass) const;
  void write_rotary_tables(const rt::Pass& pass, const std::vector<Image>& images) const;
  void project(const rt::Pass& pass) const;
  // `layer` is numbered as in vision_feature_layer.
  std::vector<std::string> keys_of(int64_t layer) const;
  void write(const rt::Pass& pass, int64_t layer, const rt::Tensor& x) const;

  void add_embedding(rt::Model& model);
  void add_blocks(rt::Model& model);
  void add_projector(rt::Model& model);

  const LlavaConfig& config_;
  const EncoderConfig& vision_;
  rt::Field pixels_, sizes_;
  rt::Parameter patch_weight_, patch_bias_, class_token_, positions_;
  rt::Norm first_norm_;
  rt::Linear first_, second_;
  uint32_t flags_ = 0;  // applied to the parameters that are declared next
};

}  // namespace vlm
