#include "config.h"

#include <runtime/kit/tokenizers/text.hpp>

#include "json_files.h"
#include "keys/shapes.h"
#include "keys/upstream.h"

namespace vlm {
namespace {

using keys::Json;
using keys::size;
using rt::Option;

const std::string kProjectorActivations = rt::text(kActivations, "|linear");

const keys::Table<Config> kJoint{{
    {Option::string("vision_feature_select_strategy",
                    "default drops the class token, and full keeps it")
         .one_of("default|full"),
     &Config::vision_feature_select_strategy},
    {Option::string("mm_projector", "The projector: a two-layer MLP, or one linear layer")
         .one_of("mlp|linear"),
     &Config::mm_projector},
    {Option::string("projector_hidden_act", "The activation between the projector's layers")
         .one_of(kProjectorActivations.c_str()),
     &Config::projector_hidden_act},
    {Option::boolean("multimodal_projector_bias", "The projector has biases"),
     &Config::multimodal_projector_bias},
    {size("image_token_index", "The id of the token that image features replace").at_least(0),
     &Config::image_token_index},
    {size("num_tiles", "Split an image into up to this many tiles. Default: 1").at_most(256),
     &Config::num_tiles},
    {Option::boolean("add_thumbnail",
                     "Append a thumbnail of the whole image to its tiles. Default: true"),
     &Config::add_thumbnail},
    {Option::boolean("add_tile_tag", "Put <tile_N> or <tile_global_thumbnail> before each tile"),
     &Config::add_tile_tag},
    {Option::boolean("add_image_start_end_tag", "Put <img> and </img> around each image"),
     &Config::add_image_start_end_tag},
}};

}  // namespace

Option layer_count(const char* name, const char* help) {
  return size(name, help).at_most(1 << 10);
}

void check_heads(const rt::Options& options, const char* key, int64_t heads, int64_t key_heads) {
  if (heads % key_heads != 0)
    options.refuse(key, "got ", key_heads, ", expected a divisor of the ", heads, " query heads");
}

int32_t activation_named(const std::string& name) {
  return name == "silu"         ? RT_SILU
         : name == "gelu"       ? RT_GELU
         : name == "quick_gelu" ? RT_QUICK_GELU
                                : RT_GELU_TANH;
}

std::vector<Option> Config::options() {
  return kJoint.append_to(VisionConfig::append_to(DecoderConfig::append_to({
      Option::path(
          "encoder_from",
          "A CLIP, Pixtral or ViT folder. A new projector connects it to the decoder in model.from")
          .or_hub_name(),
      Option::path("tokenizer", "A folder with tokenizer.json. Default: model.from")
          .or_hub_tokenizer(),
      Option::string("stored_rotary_pairing",
                     "The RoPE layout of the stored query and key weights: adjacent for Meta's and "
                     "Mistral's original format")
          .defaults_to("'halves'")
          .one_of("halves|adjacent"),
      Option::integer("vision_feature_layer",
                      "The encoder layers whose outputs are projected; -1 is the last")
          .list(),
      Option::boolean("loss_per_token",
                      "Average the loss over answer tokens. If false, weight each sample equally")
          .defaults_to("true"),
      Option::real("z_loss_coeff",
                   "The weight of the z-loss, the mean squared log-sum-exp of the logits")
          .defaults_to("0.0")
          .at_least(0),
      Option::string("chat_format", "A built-in format that replaces the model's chat template")
          .one_of("chatml|llama3|mistral|vicuna|plain"),
      Option::string("system_prompt", "The system prompt for conversations that have none"),
      Option::boolean(
          "pad_to_square",
          "Pad images to a square instead of cropping them. Default: the processor's do_pad"),
      keys::harmless_keys(),
  })));
}

Config::Config(const rt::Options& options)
    : source(options),
      path(options.find<std::string>("from")),
      encoder_path(options.find<std::string>("encoder_from")),
      stored(config_in(options, "from", path)),
      is_whole(is_llava(stored)),
      decoder(options, stored),
      system_prompt(options.find<std::string>("system_prompt")
                        .value_or(stored ? stored->get("system_prompt", std::string()) : "")) {
  if (is_whole) {
    if (encoder_path)
      options.refuse(
          "encoder_from", *path,
          " has an encoder already; remove this key, or name a plain language model in model.from");
    vision.emplace(options, stored);
  } else if (encoder_path) {
    vision.emplace(options, config_in(options, "encoder_from", encoder_path));
  } else if (options.has("vision_model_type")) {
    vision.emplace(options, std::nullopt);
  }
  if (vision) {
    read_joint();
    find_pooler();
  }
  for (const Option& option : kJoint.append_to(VisionConfig::append_to({}))) {
    if (!vision && options.has(option.name))
      options.refuse(option.name,
                     "the model has no encoder; set model.encoder_from or model.vision_model_type");
  }
}

void Config::read_joint() {
  feature_layers = {vision->is_pixtral() && !is_whole ? -1 : -2};
  if (vision->is_pixtral() && !is_whole) vision_feature_select_strategy = "full";
  if (is_whole) {
    image_token_index = stored->get<int64_t>("image_token_id", 32000);
    kJoint.read(*stored, *this, &source);
    if (!source.has("image_token_index")) stored->expect({{"image_token_id", image_token_index}});
    const Json* layers = stored->find("vision_feature_layer");
    feature_layers = layers != nullptr && layers->is_array()
                         ? stored->get("vision_feature_layer", feature_layers)
                         : std::vector{stored->get("vision_feature_layer", feature_layers[0])};
    // These keys only repeat the parts' sizes, and each image determines its sequence length.
    keys::finish_transformers(*stored,
                              "system_prompt vocab_size hidden_size image_seq_length ignore_index");
  }
  kJoint.read(source, *this);
  if (mm_projector == "linear") projector_hidden_act = "linear";
  feature_layers =
      source.find<std::vector<int64_t>>("vision_feature_layer").value_or(feature_layers);
  if (feature_layers.empty())
    source.refuse("vision_feature_layer", "got an empty list, expected at least one layer");
  const int64_t blocks = vision->num_hidden_layers;
  for (int64_t& layer : feature_layers) {
    if (layer < -blocks - 1 || layer > blocks)
      source.refuse("vision_feature_layer", "got ", layer, ", expected ", -blocks - 1, " to ",
                    blocks);
    if (layer < 0) layer += blocks + 1;
  }
  if (vision->is_pixtral() && vision_feature_select_strategy != "full")
    source.refuse("vision_feature_select_strategy",
                  "Pixtral has no class token to drop; set it to full");
}

void Config::find_pooler() {
  const MaybePath& weights = is_whole ? path : encoder_path;
  if (vision->model_type != "vit" || !weights) return;
  for (const auto& [name, shape] : keys::stored_shapes(*weights)) {
    if (name.ends_with("pooler.dense.weight") && shape.size() == 2) pooler_size = shape[0];
  }
}

int64_t Config::tokens_of(int64_t height, int64_t width) const {
  return (height / vision->patch_size) * (width / vision->patch_size) +
         (vision_feature_select_strategy == "full" ? vision->class_tokens() : 0);
}

std::string Config::to_json() const {
  Json json = decoder.to_json();
  if (vision) {
    json = {{"architectures", {"LlavaForConditionalGeneration"}},
            {"model_type", "llava"},
            {"text_config", json},
            {"vision_config", vision->to_json()},
            {"tie_word_embeddings", decoder.tie_word_embeddings},
            {"image_seq_length",
             vision->is_pixtral() ? 1 : tokens_of(vision->image_size, vision->image_size)},
            {"vision_feature_layer",
             feature_layers.size() > 1 ? Json(feature_layers) : Json(feature_layers[0])}};
    kJoint.write(*this, json);
    Json kept = is_whole ? stored->for_export() : Json::object();
    for (const char* replaced : {"image_token_id", "system_prompt"}) kept.erase(replaced);
    for (const char* copy : {"vocab_size", "hidden_size"}) {
      if (kept.contains(copy)) kept[copy] = json["text_config"][copy];
    }
    for (const auto& [name, value] : kept.items()) json.emplace(name, value);
  }
  if (!system_prompt.empty())
    json["system_prompt"] = rt::tokenizers::checked_text(system_prompt, "model.system_prompt");
  return pretty(json);
}

}  // namespace vlm
