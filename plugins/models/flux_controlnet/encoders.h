// The frozen networks that encode images and captions for the transformer.
#pragma once

#include "components/component.h"
#include "config.h"

namespace flux {

// Converts between [3, height, width] pixels in [-1, 1] and scaled latents, both in fp32.
class Autoencoder {
 public:
  struct Distribution {
    rt::Tensor mean, deviation;  // `deviation` is empty for a deterministic encoder
  };

  // Without a VAE, the pixels serve as latents. Returns null if the model's channels do not allow
  // that.
  static std::unique_ptr<Autoencoder> open(rt::Model& model, const Config& config);
  virtual ~Autoencoder() = default;

  virtual Distribution encode(const rt::Pass& pass, const rt::Tensor& pixels) const = 0;
  virtual rt::Tensor decode(const rt::Pass& pass, const rt::Tensor& latents) const = 0;

  int64_t reduction = 1;                                 // the downsampling factor of each side
  double flops_per_token = 0, flops_per_token_pair = 0;  // of the encoder
  std::vector<rt::Parameter> encoder, decoder;  // the decoder is declared only for sampling
};

using Rows = std::function<rt::Stream(const rt::Pass&)>;

// Each of these adds its units, and returns the field of the caption's token ids.

// The units write "t5" to the carry. `captions` has one row per token id.
rt::Field add_t5(rt::Model& model, const Config& config, const Rows& captions);
// The units write "clip" to the carry, as [samples that have ids, width].
rt::Field add_clip(rt::Model& model, const Config& config);

}  // namespace flux
