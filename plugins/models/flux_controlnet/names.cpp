#include "names.h"

#include <runtime/ops.hpp>

#include <regex>

namespace flux {
namespace {

using rt::Tensor;

struct Spelling {
  std::string_view diffusers, original, nemo;
  int64_t part = -1;  // index in a fused matrix: query, key, value, MLP
};

// clang-format off
constexpr Spelling kOutside[] = {
    {"x_embedder", "img_in", "img_embed"},
    {"context_embedder", "txt_in", "txt_embed"},
    {"time_text_embed.timestep_embedder.linear_1", "time_in.in_layer", "timestep_embedding.time_embedder.in_layer"},
    {"time_text_embed.timestep_embedder.linear_2", "time_in.out_layer", "timestep_embedding.time_embedder.out_layer"},
    {"time_text_embed.guidance_embedder.linear_1", "guidance_in.in_layer", "guidance_embedding.in_layer"},
    {"time_text_embed.guidance_embedder.linear_2", "guidance_in.out_layer", "guidance_embedding.out_layer"},
    {"time_text_embed.text_embedder.linear_1", "vector_in.in_layer", "vector_embedding.in_layer"},
    {"time_text_embed.text_embedder.linear_2", "vector_in.out_layer", "vector_embedding.out_layer"},
    {"norm_out.linear", "final_layer.adaLN_modulation.1", "norm_out.adaLN_modulation.1"},
    {"proj_out", "final_layer.linear", "proj_out"},
};
constexpr Spelling kDouble[] = {
    {"norm1.linear", "img_mod.lin", "adaln.adaLN_modulation.1"},
    {"norm1_context.linear", "txt_mod.lin", "adaln_context.adaLN_modulation.1"},
    {"attn.to_q", "img_attn.qkv", "self_attention.linear_qkv", 0},
    {"attn.to_k", "img_attn.qkv", "self_attention.linear_qkv", 1},
    {"attn.to_v", "img_attn.qkv", "self_attention.linear_qkv", 2},
    {"attn.add_q_proj", "txt_attn.qkv", "self_attention.added_linear_qkv", 0},
    {"attn.add_k_proj", "txt_attn.qkv", "self_attention.added_linear_qkv", 1},
    {"attn.add_v_proj", "txt_attn.qkv", "self_attention.added_linear_qkv", 2},
    {"attn.norm_q", "img_attn.norm.query_norm", "self_attention.q_layernorm"},
    {"attn.norm_k", "img_attn.norm.key_norm", "self_attention.k_layernorm"},
    {"attn.norm_added_q", "txt_attn.norm.query_norm", "self_attention.added_q_layernorm"},
    {"attn.norm_added_k", "txt_attn.norm.key_norm", "self_attention.added_k_layernorm"},
    {"attn.to_out.0", "img_attn.proj", "self_attention.linear_proj"},
    {"attn.to_add_out", "txt_attn.proj", "self_attention.added_linear_proj"},
    {"ff.net.0.proj", "img_mlp.0", "mlp.linear_fc1"},
    {"ff.net.2", "img_mlp.2", "mlp.linear_fc2"},
    {"ff_context.net.0.proj", "txt_mlp.0", "context_mlp.linear_fc1"},
    {"ff_context.net.2", "txt_mlp.2", "context_mlp.linear_fc2"},
};
constexpr Spelling kSingle[] = {
    {"norm.linear", "modulation.lin", "adaln.adaLN_modulation.1"},
    {"attn.to_q", "linear1", "self_attention.linear_qkv", 0},
    {"attn.to_k", "linear1", "self_attention.linear_qkv", 1},
    {"attn.to_v", "linear1", "self_attention.linear_qkv", 2},
    {"proj_mlp", "linear1", "mlp.linear_fc1", 3},
    {"attn.norm_q", "norm.query_norm", "self_attention.q_layernorm"},
    {"attn.norm_k", "norm.key_norm", "self_attention.k_layernorm"},
    {"proj_out", "linear2", "mlp.linear_fc2"},
};
// clang-format on

// Training scripts and ComfyUI save the same names with a prefix.
Tensor read_wrapped(const rt::Archive& archive, const std::string& name) {
  for (const char* wrapper : {"", "module.", "model.diffusion_model."}) {
    if (Tensor tensor = archive.read(wrapper + name)) return tensor;
  }
  return {};
}

// Locates a tensor in the original format and in NeMo's.
struct Place {
  Tensor read(std::string_view module, const std::string& tensor) const {
    return read_wrapped(archive, rt::text(block, module, ".", tensor));
  }

  const rt::Archive& archive;
  std::string block, kind;  // such as "double_blocks.3." and "weight"
  bool is_single;
  Spelling spelling;
};

// A tensor that cannot be split is returned whole, so that the host reports its shape.
bool divides(const Tensor& tensor, int64_t parts) {
  return tensor && !tensor.shape().empty() && parts > 0 && tensor.size(0) % parts == 0;
}

Tensor read_original(const Place& place) {
  const auto& [diffusers, module, nemo, part] = place.spelling;
  Tensor stored = place.read(module, module.ends_with("_norm") ? "scale" : place.kind);
  if (diffusers == "norm_out.linear" && divides(stored, 2))  // stored with the shift first
    return rt::op<"roll">()(stored, rt::Shape{stored.size(0) / 2}, rt::Shape{0});
  const int64_t widths = place.is_single ? 7 : 3;
  if (part < 0 || !divides(stored, widths)) return stored;
  const int64_t width = stored.size(0) / widths;
  return rt::narrow(stored, 0, part * width, part == 3 ? 4 * width : width);
}

Tensor read_nemo(const Place& place) {
  const auto& [diffusers, original, module, part] = place.spelling;
  Tensor stored = place.read(module, place.kind);
  if (stored && place.is_single && diffusers == "proj_out") {  // NeMo adds only the MLP's bias
    const Tensor attention = place.read("self_attention.linear_proj", place.kind);
    return place.kind == "bias" || !attention ? stored : rt::cat({attention, stored}, 1);
  }
  if (!stored || part < 0 || part == 3) return stored;
  const Tensor head = place.read("self_attention.q_layernorm", "weight");
  if (!head || !divides(stored, 3 * head.numel())) return stored;
  rt::Shape shape = stored.shape();  // Q, K and V are interleaved by head
  shape[0] /= 3;
  const Tensor by_head = rt::reshape(stored, {shape[0] / head.numel(), 3, -1});
  return rt::reshape(rt::select(by_head, 1, part), shape);
}

std::string replaced(const std::string& text, const char* pattern, const std::string& by) {
  return std::regex_replace(text, std::regex(pattern), by);
}

}  // namespace

Tensor read_transformer(const rt::Archive& archive, const std::string& name) {
  if (Tensor tensor = read_wrapped(archive, name)) return tensor;
  if (name.starts_with("controlnet_blocks."))
    return read_wrapped(archive, replaced(name, "_blocks", "_double_blocks"));

  static const std::regex form(R"((?:(single_)?transformer_blocks\.(\d+\.))?(.*)\.(weight|bias))");
  std::smatch parts;
  if (!std::regex_match(name, parts, form)) return {};
  const bool is_single = parts[1].matched, is_block = parts[2].matched;
  using Spellings = std::span<const Spelling>;
  const Spellings table = is_single  ? Spellings(kSingle)
                          : is_block ? Spellings(kDouble)
                                     : Spellings(kOutside);
  const auto spelling = std::ranges::find(table, parts.str(3), &Spelling::diffusers);
  if (spelling == table.end()) return {};
  const Place place{archive,
                    is_block ? rt::text(is_single ? "single" : "double", "_blocks.", parts[2]) : "",
                    parts[4], is_single, *spelling};
  const Tensor original = read_original(place);
  return original ? original : read_nemo(place);
}

Tensor read_vae(const rt::Archive& archive, const std::string& name) {
  if (Tensor tensor = archive.read(name)) return tensor;
  static const std::pair<std::regex, const char*> renamings[] = {
      {std::regex(R"(\.(down|up)\.(\d+)\.block\.)"), ".$1_blocks.$2.resnets."},
      {std::regex(R"(\.(down|up)\.(\d+)\.(?:down|up)sample\.)"), ".$1_blocks.$2.$1samplers.0."},
      {std::regex("nin_shortcut"), "conv_shortcut"},
      {std::regex("mid.block_1"), "mid_block.resnets.0"},
      {std::regex("mid.block_2"), "mid_block.resnets.1"},
      {std::regex("mid.attn_1.norm"), "mid_block.attentions.0.group_norm"},
      {std::regex("mid.attn_1.proj_out"), "mid_block.attentions.0.to_out.0"},
      {std::regex("mid.attn_1."), "mid_block.attentions.0.to_"},
      {std::regex("norm_out"), "conv_norm_out"},
  };
  std::string other = name;
  if (const std::string up = "decoder.up."; name.starts_with(up)) {  // diffusers reverses the order
    int64_t levels = 0;
    while (archive.read(rt::text("decoder.up_blocks.", levels, ".resnets.0.conv1.weight")))
      ++levels;
    other = replaced(name, R"(up\.\d+)",
                     rt::text("up.", levels - 1 - std::stoll(name.substr(up.size()))));
  }
  for (const auto& [pattern, by] : renamings) other = std::regex_replace(other, pattern, by);
  const Tensor tensor = archive.read(other);
  const bool is_linear = tensor && tensor.shape().size() == 2;  // for a 1 x 1 convolution
  return is_linear ? rt::reshape(tensor, {tensor.size(0), tensor.size(1), 1, 1}) : tensor;
}

Tensor read_t5(const rt::Archive& archive, const std::string& name) {
  const Tensor tensor = archive.read(name);
  return tensor || name != "shared.weight" ? tensor : archive.read("encoder.embed_tokens.weight");
}

Tensor read_clip(const rt::Archive& archive, const std::string& name) {
  const Tensor tensor = archive.read("text_model." + name);
  return tensor ? tensor : archive.read(name);
}

bool is_unused(std::string_view stored_name) {
  // These are the decoders of the VAE and of T5, and the rest of a full CLIP.
  for (const char* start :
       {"decoder.", "post_quant_conv.", "lm_head.", "encoder.embed_tokens.", "vision_model.",
        "visual_projection.", "text_projection.", "logit_scale"}) {
    if (stored_name.starts_with(start)) return true;
  }
  return stored_name.ends_with("position_ids") || stored_name.ends_with("_extra_state");
}

}  // namespace flux
