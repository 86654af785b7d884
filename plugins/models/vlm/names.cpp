#include "names.h"

#include <regex>

namespace vlm {
namespace {

using rt::Tensor;
using Renamings = std::vector<std::pair<std::regex, const char*>>;

std::string renamed(std::string name, const Renamings& renamings) {
  for (const auto& [pattern, by] : renamings) name = std::regex_replace(name, pattern, by);
  return name;
}

std::string mistral_name(const std::string& name) {
  static const Renamings renamings{
      {std::regex("^language_model.(model.)?"), ""},
      {std::regex("embed_tokens"), "tok_embeddings"},
      {std::regex("lm_head"), "output"},
      {std::regex("vision_tower"), "vision_encoder"},
      {std::regex("multi_modal_projector.linear_1"), "vision_language_adapter.w_in"},
      {std::regex("multi_modal_projector.linear_2"), "vision_language_adapter.w_out"},
      {std::regex("(self_attn|attention).([qkvo])_proj"), "attention.w$2"},
      {std::regex("input_layernorm"), "attention_norm"},
      {std::regex("post_attention_layernorm"), "ffn_norm"},
      {std::regex("(mlp|feed_forward).gate_proj"), "feed_forward.w1"},
      {std::regex("(mlp|feed_forward).down_proj"), "feed_forward.w2"},
      {std::regex("(mlp|feed_forward).up_proj"), "feed_forward.w3"},
  };
  return renamed(name, renamings);
}

// Returns the name that transformers 5 gives a LLaVA parameter after loading it.
std::string loaded_name(const std::string& name) {
  static const Renamings renamings{
      {std::regex("^(vision_tower|multi_modal_projector).(vision_model.)?"), "model.$1."},
      {std::regex("^language_model.model"), "model.language_model"},
      {std::regex("^language_model.lm_head"), "lm_head"},
      {std::regex(R"(encoder.layer\.)"), "layers."},  // the rest are ViT's
      {std::regex("attention.attention.([qkv])(uery|ey|alue)"), "attention.$1_proj"},
      {std::regex("attention.output.dense"), "attention.o_proj"},
      {std::regex("intermediate.dense"), "mlp.fc1"},
      {std::regex("output.dense"), "mlp.fc2"},
  };
  return renamed(name, renamings);
}

// Reads from a full model as transformers 4 or 5 saves it, or from one of its parts.
Tensor read_any_spelling(const rt::Archive& archive, const std::string& name) {
  const std::string loaded = loaded_name(name), alone = name.substr(name.find('.') + 1);
  const std::string unwrapped = std::regex_replace(name, std::regex("vision_model."), "");
  for (const std::string& spelling : {name, unwrapped, loaded, "model." + name, alone,
                                      "vit." + alone, unwrapped.substr(name.find('.') + 1)}) {
    if (Tensor tensor = archive.read(spelling)) return tensor;
  }
  return {};
}

// Reads the head or the embedding, whichever `table` names. The handle is empty if it is missing.
Tensor read_table(const rt::Archive& archive, const char* table) {
  const std::string name = rt::text(kDecoderPart, ".", table);
  const Tensor stored = read_any_spelling(archive, name);
  return stored ? stored : archive.read(mistral_name(name));
}

// Reorders each head's rows from interleaved rotary pairs to two halves.
Tensor in_halves(const Tensor& stored, int64_t head_size) {
  return rt::reshape(
      rt::permute(rt::reshape(stored, {stored.size(0) / head_size, head_size / 2, 2, -1}),
                  {0, 2, 1, 3}),
      stored.shape());
}

// A new token's row is initialized to the mean of the existing rows.
Tensor with_new_tokens(const Tensor& stored, int64_t count) {
  const Tensor table = rt::to(stored, RT_FLOAT32),
               mean = rt::op<"mean.dim">()(table, rt::Shape{0}, true);
  return rt::cat({table, rt::op<"expand">()(mean, rt::Shape{count, -1})}, 0);
}

// Interpolates position embeddings for another image size, as transformers does. The class token's
// row comes first.
Tensor resized_positions(const Tensor& stored, const rt::Shape& shape) {
  const int64_t width = shape.back(), patches = stored.numel() / width - 1;
  const int64_t old_side = std::lround(std::sqrt(patches)),
                side = std::lround(std::sqrt(rt::element_count(shape) / width - 1));
  if (stored.size(-1) != width || patches < 1 || old_side * old_side != patches) return stored;
  const Tensor table = rt::reshape(rt::to(stored, RT_FLOAT32), {-1, width});
  const Tensor grid = rt::reshape(rt::permute(rt::narrow(table, 0, 1, patches), {1, 0}),
                                  {1, width, old_side, old_side});
  const Tensor resized = rt::op<"upsample_bicubic2d">()(grid, rt::Shape{side, side}, false);
  return rt::reshape(
      rt::cat({rt::narrow(table, 0, 0, 1), rt::permute(rt::reshape(resized, {width, -1}), {1, 0})},
              0),
      shape);
}

}  // namespace

void name_as_llava(rt::ParameterSpec& spec) {
  spec.export_names.clear();
  spec.loaded_name = loaded_name(spec.name);
}

Tensor read_published(const Config& config, const rt::Archive& archive, const std::string& name,
                      const rt::Shape& shape) {
  Tensor stored = read_any_spelling(archive, name);
  const bool is_adjacent =
      !stored || config.source.get<std::string>("stored_rotary_pairing") == "adjacent";
  if (!stored) stored = archive.read(mistral_name(name));
  // Tied files may hold their one matrix under either name.
  if (!stored && name.ends_with(kEmbedding) && config.decoder.tie_word_embeddings)
    stored = read_table(archive, kHead);
  if (!stored || stored.shape().empty()) return stored;

  const bool is_decoder = name.starts_with(kDecoderPart);
  const bool is_rotated =
      (name.find(".q_proj.") != std::string::npos || name.find(".k_proj.") != std::string::npos) &&
      (is_decoder || config.vision->is_pixtral());
  if (is_rotated && is_adjacent && stored.shape() == shape)
    return in_halves(stored,
                     is_decoder ? config.decoder.head_dim : config.vision->layer_spec().head_size);
  if (name.ends_with(kEmbedding) && config.decoder.tie_word_embeddings) {
    const Tensor head = read_table(archive, kHead);
    if (head && !rt::equal(rt::to(head, stored.dtype()), stored))
      config.source.refuse(
          "tie_word_embeddings",
          "it is on, but the files have a head that is not the embedding; set it to false");
  }
  if ((name.ends_with(kEmbedding) || name.ends_with(kHead)) && config.added_rows > 0 &&
      stored.shape().size() == 2)
    return with_new_tokens(stored, config.added_rows);
  if (name.find(".position_embedding") != std::string::npos && stored.shape() != shape &&
      config.source.has("vision_image_size"))
    return resized_positions(stored, shape);
  return stored;
}

bool is_unused(std::string_view stored_name) {
  // These are the rest of a full CLIP, and ViT's classifier.
  for (const char* start :
       {"text_model.", "text_projection.", "visual_projection.", "logit_scale", "classifier."}) {
    if (stored_name.starts_with(start)) return true;
  }
  return stored_name.ends_with("position_ids") || stored_name.ends_with("inv_freq");
}

}  // namespace vlm
