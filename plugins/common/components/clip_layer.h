// A layer of CLIP's text or vision transformer (Radford et al., 2021), under transformers' names.
#pragma once

#include "components/component.h"
#include "keys/keys.h"

namespace components {

struct ClipConfig {
  // Changes what the file has.
  void read(const keys::Stored& stored);

  int64_t hidden_size, intermediate_size, num_hidden_layers, num_attention_heads;
  double layer_norm_eps = 1e-5;
  int32_t activation = RT_QUICK_GELU;
};

class ClipLayer {
 public:
  ClipLayer(Component& part, const std::string& name, const ClipConfig& config);

  rt::Tensor operator()(const rt::Stream& rows, const rt::Tensor& x, bool causal) const;

 private:
  int64_t head_size_;
  int32_t activation_;
  rt::Norm attention_norm_, mlp_norm_;
  rt::Linear query_, key_, value_, output_, up_, down_;
};

}  // namespace components
