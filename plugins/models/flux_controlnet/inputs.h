// Turns a sample's fields, raw or prepared, into the rows that the transformer reads.
#pragma once

#include <mutex>

#include "encoders.h"
#include "tokens.h"

namespace flux {

// Its units write these keys to the carry:
//   "latents", "control"  fp32 [image rows, in_channels]; the second only for a ControlNet
//   "text"                [text rows, joint_attention_dim]
//   "pooled"              [samples, pooled_projection_dim]
class Inputs {
 public:
  Inputs(rt::Model& model, const Config& config);

  rt::Counts count(const rt::SampleView& sample) const;
  // The encoders work only on what a sample has not prepared.
  void count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const;
  Tokens tokens(const rt::Pass& pass) const;
  // These return random values, except for samples that provide the field.
  rt::Tensor noise(const rt::Pass& pass, const Tokens& tokens) const;
  rt::Tensor with_given_sigmas(const rt::Pass& pass, const rt::Tensor& sampled) const;

  // Returns null if the model takes no images.
  const Autoencoder* autoencoder() const { return autoencoder_.get(); }

 private:
  // A sample provides an image either as latents or as pixels.
  struct ImageFields {
    const char* name;
    rt::Field latents, pixels;
  };

  void add_image_fields(rt::Model& model);
  void add_prompts(rt::Model& model);
  Tokens::Grid checked_grid(const rt::SampleView& sample, const ImageFields& fields) const;
  int64_t checked_text_length(const rt::SampleView& sample) const;
  // Selects the text rows of the samples that have token ids, or else those of the other samples.
  rt::Stream text_of(const rt::Pass& pass, bool with_ids) const;
  rt::Tensor encode(const rt::Pass& pass, const ImageFields& fields) const;
  void write_prompts(const rt::Pass& pass) const;

  const Config& config_;
  std::unique_ptr<Autoencoder> autoencoder_;
  ImageFields target_{"image"}, control_{"control"};
  rt::Field noise_, sigma_, prompt_embeds_, pooled_embeds_, t5_ids_, clip_ids_;
  // The images' unit comes first, then CLIP's, then T5's.
  int32_t first_t5_unit_ = 1, prompts_unit_ = 1;

  mutable std::once_flag advised_;
};

}  // namespace flux
