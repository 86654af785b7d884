#include "components/clip_layer.h"

namespace components {

void ClipConfig::read(const keys::Stored& stored) {
  static const keys::Table<ClipConfig> table{{
      {keys::size("hidden_size", ""), &ClipConfig::hidden_size},
      {keys::size("intermediate_size", ""), &ClipConfig::intermediate_size},
      {keys::size("num_hidden_layers", "").at_most(1 << 10), &ClipConfig::num_hidden_layers},
      {keys::size("num_attention_heads", ""), &ClipConfig::num_attention_heads},
      {rt::Option::real("layer_norm_eps", "").at_least(0), &ClipConfig::layer_norm_eps},
  }};
  table.read(stored, *this);
  stored.expect({{"hidden_act", {"quick_gelu", "gelu"}}});
  activation = stored.get<std::string>("hidden_act", "") == "gelu" ? RT_GELU : RT_QUICK_GELU;
  if (hidden_size % num_attention_heads != 0)
    stored.refuse("has a hidden_size that is no multiple of num_attention_heads");
}

ClipLayer::ClipLayer(Component& part, const std::string& name, const ClipConfig& config)
    : head_size_(config.hidden_size / config.num_attention_heads), activation_(config.activation) {
  const int64_t width = config.hidden_size;
  const Side heads = Side::heads(config.num_attention_heads, head_size_);
  const Side inner = Side::mlp(config.intermediate_size);
  attention_norm_ = part.layer_norm(name + ".layer_norm1", width, config.layer_norm_eps);
  query_ = part.linear(name + ".self_attn.q_proj", width, heads);
  key_ = part.linear(name + ".self_attn.k_proj", width, heads);
  value_ = part.linear(name + ".self_attn.v_proj", width, heads);
  output_ = part.linear(name + ".self_attn.out_proj", heads, width);
  mlp_norm_ = part.layer_norm(name + ".layer_norm2", width, config.layer_norm_eps);
  up_ = part.linear(name + ".mlp.fc1", width, inner);
  down_ = part.linear(name + ".mlp.fc2", inner, width);
}

rt::Tensor ClipLayer::operator()(const rt::Stream& rows, const rt::Tensor& x, bool causal) const {
  const auto [query, key, value] =
      rt::linear(rows, rt::norm(rows, x, attention_norm_), {query_, key_, value_});
  const rt::Tensor y =
      rt::attention(rows, query, key, value, {.head_size = head_size_, .causal = causal});
  const auto [normed, residual] = rt::add_norm(rows, rt::linear(rows, y, output_), x, mlp_norm_);
  return residual +
         rt::linear(rows, rt::activation(rows, activation_, rt::linear(rows, normed, up_)), down_);
}

}  // namespace components
