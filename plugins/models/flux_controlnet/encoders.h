// The frozen networks that turn images and captions into what the transformer reads.
#pragma once

#include "components/component.h"
#include "config.h"

namespace flux {

// Between [3, height, width] from -1 to 1 and scaled latents, in fp32.
class Autoencoder {
 public:
  struct Distribution {
    rt::Tensor mean, deviation;  // the second is empty if nothing is left to chance
  };

  // Without a VAE, pixels are the latents. Null if the model's channels do not allow that either.
  static std::unique_ptr<Autoencoder> open(rt::Model& model, const Config& config);
  virtual ~Autoencoder() = default;

  virtual Distribution encode(const rt::Pass& pass, const rt::Tensor& pixels) const = 0;
  virtual rt::Tensor decode(const rt::Pass& pass, const rt::Tensor& latents) const = 0;

  int64_t reduction = 1;                        // of each side
  std::vector<rt::Parameter> encoder, decoder;  // the decoder is declared only for sampling
};

using Rows = std::function<rt::Stream(const rt::Pass&)>;

// Each adds its units, and gives the field of the caption's ids.

// Leaves "t5" in the carry. `captions` has one row for each id.
rt::Field add_t5(rt::Model& model, const Config& config, const Rows& captions);
// Leaves "clip": [the samples that have ids, width].
rt::Field add_clip(rt::Model& model, const Config& config);

}  // namespace flux
