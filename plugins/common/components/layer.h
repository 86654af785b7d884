// A pre-norm transformer layer: x += attention(norm(x)), and then x += mlp(norm(x)).
#pragma once

#include "components/component.h"

namespace components {

// The names of a layer's modules, relative to the layer.
struct LayerNames {
  // `key` and `value` are null if `query` computes all three.
  const char *attention_norm, *query, *key, *value, *output;
  const char *mlp_norm, *gate, *up, *down;  // `gate` is null for a plain MLP
  const char *query_norm = nullptr, *key_norm = nullptr;
};

inline constexpr LayerNames kClipNames{"layer_norm1",
                                       "self_attn.q_proj",
                                       "self_attn.k_proj",
                                       "self_attn.v_proj",
                                       "self_attn.out_proj",
                                       "layer_norm2",
                                       nullptr,
                                       "mlp.fc1",
                                       "mlp.fc2"};

struct LayerSpec {
  int64_t width, heads, key_heads, head_size, inner;
  int32_t norm_kind;
  double eps;
  int32_t activation;
  bool qkv_bias = false, output_bias = false, mlp_bias = false;
  // With these, weights are initialized as normal. Otherwise they get PyTorch's default.
  std::optional<double> stddev{}, residual_stddev{};
  bool has_qk_norm = false;
};

// Normalizes each head of [rows, heads * head_size].
rt::Tensor normalize_heads(const rt::Stream& rows, const rt::Tensor& x, int64_t head_size,
                           const rt::Norm& norm);

// The second half of a layer, between its norm and its residual connection.
struct FeedForward {
  std::function<rt::Tensor(const rt::Stream& rows, const rt::Tensor& x)> run;
  double flops_per_row = 0;
};

struct MlpNames {
  const char *gate, *up, *down;  // as in LayerNames
};
FeedForward add_mlp(Component& part, const std::string& name, const MlpNames& names,
                    const LayerSpec& spec);

class Layer {
 public:
  // If `add_feed_forward` is set, it declares what replaces the MLP.
  Layer(Component& part, const std::string& name, const LayerNames& names, const LayerSpec& spec,
        const std::function<FeedForward()>& add_feed_forward = {});

  // Fills in `attention.head_size`. If `wanted` selects some rows, only those are computed after
  // the attention.
  rt::Tensor operator()(const rt::Stream& all, const rt::Tensor& input, rt::Attention attention,
                        const std::optional<rt::Stream>& wanted = {}) const;
  // Counts the FLOPs of the linear layers in the forward pass.
  double flops_per_row() const { return flops_per_row_; }
  // Returns the share of those that a row costs even if it is not wanted.
  double share_before_attention() const { return qkv_flops_per_row_ / flops_per_row_; }

 private:
  std::array<rt::Tensor, 3> project(const rt::Stream& rows, const rt::Tensor& x) const;

  int64_t head_size_;
  double flops_per_row_, qkv_flops_per_row_;
  rt::Norm attention_norm_, mlp_norm_, query_norm_, key_norm_;
  rt::Linear query_, key_, value_, output_;
  FeedForward feed_forward_;
};

}  // namespace components
