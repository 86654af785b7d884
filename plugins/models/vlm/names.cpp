#include "names.h"

#include <regex>

#include "experts/stored.h"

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

// Reads the head or the embedding, whichever `table` names. The handle is empty if it is missing.
Tensor read_table(const rt::Archive& archive, const char* table) {
  const std::string name = rt::text(kDecoderPart, ".", table);
  const Tensor stored = read_any_spelling(archive, name);
  return stored ? stored : archive.read(mistral_name(name));
}

// A new token's row is initialized to the mean of the existing rows.
Tensor with_new_tokens(const Tensor& stored, int64_t count) {
  const Tensor table = rt::to(stored, RT_FLOAT32),
               mean = rt::op<"mean.dim">()(table, rt::Shape{0}, true);
  return rt::cat({table, rt::op<"expand">()(mean, rt::Shape{count, -1})}, 0);
}

}  // namespace

std::string loaded_name(const std::string& name) {
  static const Renamings renamings{
      {std::regex("^(vision_tower|multi_modal_projector).visual"), "model.visual"},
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

Tensor read_any_spelling(const rt::Archive& archive, const std::string& name) {
  const std::string loaded = loaded_name(name), alone = name.substr(name.find('.') + 1);
  static const std::regex wrapper("vision_model.");
  const std::string unwrapped = std::regex_replace(name, wrapper, "");
  for (const std::string& spelling : {name, unwrapped, loaded, "model." + name, alone,
                                      "vit." + alone, unwrapped.substr(name.find('.') + 1)}) {
    if (Tensor tensor = archive.read(spelling)) return tensor;
  }
  return {};
}

Tensor in_rotary_halves(const rt_parameter& declared, const Tensor& stored, int64_t head_size) {
  static const std::regex rotated(R"(\.[qk]_(proj|norm)\.)");
  if (!std::regex_search(declared.name, rotated) ||
      !std::ranges::equal(stored.shape(), std::span(declared.shape, declared.ndim)))
    return stored;
  return rt::reshape(
      rt::permute(rt::reshape(stored, {stored.size(0) / head_size, head_size / 2, 2, -1}),
                  {0, 2, 1, 3}),
      stored.shape());
}

Tensor read_published(const Config& config, const rt::Archive& archive,
                      const rt_parameter& declared) {
  const std::string name = declared.name;
  if (is_of_mixture(name)) return read_mixture(config.decoder, archive, name);
  Tensor stored = read_any_spelling(archive, name);
  const bool is_adjacent =
      !stored || config.source.get<std::string>("stored_rotary_pairing") == "adjacent";
  if (!stored) stored = archive.read(mistral_name(name));
  // Tied files may hold their one matrix under either name.
  if (!stored && name.ends_with(kEmbedding) && config.decoder.tie_word_embeddings)
    stored = read_table(archive, kHead);
  if (!stored || stored.shape().empty()) return stored;

  if (!name.starts_with(kDecoderPart)) return config.vision->convert(declared, stored, is_adjacent);

  if (is_adjacent) stored = in_rotary_halves(declared, stored, config.decoder.head_dim);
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
  return stored;
}

bool is_unused(std::string_view stored_name) {
  // These are the rest of a full CLIP or SigLIP, and ViT's classifier.
  for (const char* start : {"text_model.", "text_projection.", "visual_projection.", "logit_scale",
                            "logit_bias", "classifier."}) {
    if (stored_name.starts_with(start)) return true;
  }
  return stored_name.ends_with("position_ids") || stored_name.ends_with("inv_freq");
}

}  // namespace vlm
