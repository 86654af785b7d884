#include "components/layer.h"

namespace components {

rt::Tensor normalize_heads(const rt::Stream& rows, const rt::Tensor& x, int64_t head_size,
                           const rt::Norm& norm) {
  return rt::reshape(rt::norm(rows, rt::reshape(x, {x.numel() / head_size, head_size}), norm),
                     x.shape());
}

FeedForward add_mlp(Component& part, const std::string& name, const MlpNames& names,
                    const LayerSpec& spec) {
  const auto linear = [&](const char* module, const Features& in, const Features& out,
                          std::optional<double> stddev) {
    return part.linear(name + "." + module, in, out, spec.mlp_bias, stddev);
  };
  const Features inner = Features::mlp(spec.inner);
  const bool is_gated = names.gate != nullptr;
  const rt::Linear gate =
      is_gated ? linear(names.gate, spec.width, inner, spec.stddev) : rt::Linear();
  const rt::Linear up =
      linear(names.up, spec.width, inner, is_gated ? spec.residual_stddev : spec.stddev);
  const rt::Linear down = linear(names.down, inner, spec.width, spec.residual_stddev);
  const auto run = [=, kind = spec.activation](const rt::Stream& rows, const rt::Tensor& x) {
    const auto [first, multiplier] = is_gated
                                         ? rt::linear(rows, x, {gate, up}, rt::Outputs::kJoined)
                                         : std::array{rt::linear(rows, x, up), rt::Tensor()};
    return rt::linear(rows, rt::activation(rows, kind, first, multiplier), down);
  };
  return {run, static_cast<double>(2 * spec.width * (is_gated ? 3 : 2) * spec.inner)};
}

Layer::Layer(Component& part, const std::string& name, const LayerNames& names,
             const LayerSpec& spec, const std::function<FeedForward()>& add_feed_forward)
    : head_size_(spec.head_size) {
  const auto norm = [&](const char* module) {
    return part.norm(name + "." + module, spec.norm_kind, spec.width, spec.eps);
  };
  const auto linear = [&](const char* module, const Features& in, const Features& out,
                          bool has_bias, std::optional<double> stddev) {
    return part.linear(name + "." + module, in, out, has_bias, stddev);
  };
  const Features heads = Features::heads(spec.heads, head_size_),
                 key_heads = Features::heads(spec.key_heads, head_size_);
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
  feed_forward_ = add_feed_forward ? add_feed_forward()
                                   : add_mlp(part, name, {names.gate, names.up, names.down}, spec);
  flops_per_row_ =
      static_cast<double>(4 * spec.width * (spec.heads + spec.key_heads) * head_size_) +
      feed_forward_.flops_per_row;
  qkv_flops_per_row_ =
      static_cast<double>(2 * spec.width * (spec.heads + 2 * spec.key_heads) * head_size_);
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
  return residual + feed_forward_.run(rows, normed);
}

}  // namespace components
