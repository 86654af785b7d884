#include "components/layer.h"

namespace components {

rt::Tensor normalize_heads(const rt::Stream& rows, const rt::Tensor& x, int64_t head_size,
                           const rt::Norm& norm) {
  return rt::reshape(rt::norm(rows, rt::reshape(x, {x.numel() / head_size, head_size}), norm),
                     x.shape());
}

Layer::Layer(Component& part, const std::string& name, const LayerNames& names,
             const LayerSpec& spec)
    : head_size_(spec.head_size), activation_(spec.activation) {
  const auto norm = [&](const char* module) {
    return part.norm(name + "." + module, spec.norm_kind, spec.width, spec.eps);
  };
  const auto linear = [&](const char* module, const Features& in, const Features& out,
                          bool has_bias, std::optional<double> stddev) {
    return part.linear(name + "." + module, in, out, has_bias, stddev);
  };
  const Features heads = Features::heads(spec.heads, head_size_),
                 key_heads = Features::heads(spec.key_heads, head_size_);
  const Features inner = Features::mlp(spec.inner);
  attention_norm_ = norm(names.attention_norm);
  if (names.key == nullptr) {
    query_ =
        linear(names.query, spec.width, heads + key_heads + key_heads, spec.qkv_bias, spec.stddev);
  } else {
    query_ = linear(names.query, spec.width, heads, spec.qkv_bias, spec.stddev);
    key_ = linear(names.key, spec.width, key_heads, spec.qkv_bias, spec.stddev);
    value_ = linear(names.value, spec.width, key_heads, spec.qkv_bias, spec.stddev);
  }
  if (spec.has_qk_norm) {
    query_norm_ = part.norm(name + "." + names.query_norm, spec.norm_kind, head_size_, spec.eps);
    key_norm_ = part.norm(name + "." + names.key_norm, spec.norm_kind, head_size_, spec.eps);
  }
  output_ = linear(names.output, heads, spec.width, spec.output_bias, spec.residual_stddev);
  mlp_norm_ = norm(names.mlp_norm);
  const bool is_gated = names.gate != nullptr;
  flops_per_row_ = static_cast<double>(
      2 * spec.width *
      (2 * (spec.heads + spec.key_heads) * head_size_ + (is_gated ? 3 : 2) * spec.inner));
  qkv_flops_per_row_ =
      static_cast<double>(2 * spec.width * (spec.heads + 2 * spec.key_heads) * head_size_);
  if (is_gated) gate_ = linear(names.gate, spec.width, inner, spec.mlp_bias, spec.stddev);
  up_ = linear(names.up, spec.width, inner, spec.mlp_bias,
               is_gated ? spec.residual_stddev : spec.stddev);
  down_ = linear(names.down, inner, spec.width, spec.mlp_bias, spec.residual_stddev);
}

std::array<rt::Tensor, 3> Layer::project(const rt::Stream& rows, const rt::Tensor& x) const {
  std::array<rt::Tensor, 3> parts;
  if (key_.weight) {
    parts = rt::linear(rows, x, {query_, key_, value_},
                       query_norm_.weight ? rt::Outputs::kSeparate : rt::Outputs::kJoined);
  } else {
    const auto share = [&](int32_t part) {
      return rt::Pass(rows.pass()).segment_size(query_.weight, part);
    };
    std::ranges::move(rt::split(rt::linear(rows, x, query_), {share(0), share(1), share(2)}, 1),
                      parts.begin());
  }
  if (!query_norm_.weight) return parts;
  return {normalize_heads(rows, parts[0], head_size_, query_norm_),
          normalize_heads(rows, parts[1], head_size_, key_norm_), parts[2]};
}

rt::Tensor Layer::operator()(const rt::Stream& all, const rt::Tensor& input,
                             rt::Attention attention,
                             const std::optional<rt::Stream>& wanted) const {
  attention.head_size = head_size_;
  const auto [before, x] = rt::add_norm(all, input, {}, attention_norm_);
  const auto [query, key, value] = project(all, before);
  const rt::Tensor attended = rt::attention(all, query, key, value, attention);
  const rt::Stream rows = wanted.value_or(all);
  const rt::Tensor y = rt::linear(rows, wanted ? rows.filter(attended) : attended, output_);
  const auto [normed, residual] = rt::add_norm(rows, y, wanted ? rows.filter(x) : x, mlp_norm_);
  const auto [first, multiplier] =
      gate_.weight ? rt::linear(rows, normed, {gate_, up_}, rt::Outputs::kJoined)
                   : std::array{rt::linear(rows, normed, up_), rt::Tensor()};
  return residual + rt::linear(rows, rt::activation(rows, activation_, first, multiplier), down_);
}

}  // namespace components
