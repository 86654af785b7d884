#include "llava/config.h"

#include "json_files.h"
#include "keys/upstream.h"

namespace vlm {
namespace {

using keys::Json;
using keys::size;
using rt::Option;

const std::string kProjectorActivations = rt::text(kActivations, "|linear");

const keys::Table<LlavaConfig> kJoint{{
    {Option::string("vision_feature_select_strategy",
                    "default drops the class token, and full keeps it")
         .one_of("default|full"),
     &LlavaConfig::vision_feature_select_strategy},
    {Option::string("mm_projector", "The projector: a two-layer MLP, or one linear layer")
         .one_of("mlp|linear"),
     &LlavaConfig::mm_projector},
    {Option::string("projector_hidden_act", "The activation between the projector's layers")
         .one_of(kProjectorActivations.c_str()),
     &LlavaConfig::projector_hidden_act},
    {Option::boolean("multimodal_projector_bias", "The projector has biases"),
     &LlavaConfig::multimodal_projector_bias},
    {size("image_token_index", "The id of the token that image features replace").at_least(0),
     &LlavaConfig::image_token_index},
    {size("num_tiles", "Split an image into up to this many tiles. Default: 1").at_most(256),
     &LlavaConfig::num_tiles},
    {Option::boolean("add_thumbnail",
                     "Append a thumbnail of the whole image to its tiles. Default: true"),
     &LlavaConfig::add_thumbnail},
    {Option::boolean("add_tile_tag", "Put <tile_N> or <tile_global_thumbnail> before each tile"),
     &LlavaConfig::add_tile_tag},
    {Option::boolean("add_image_start_end_tag", "Put <img> and </img> around each image"),
     &LlavaConfig::add_image_start_end_tag},
}};

}  // namespace

std::vector<Option> LlavaConfig::options() {
  return kJoint.append_to(EncoderConfig::append_to({
      Option::path("encoder_from",
                   "A CLIP, Pixtral, SigLIP or ViT folder. A new projector connects it to the "
                   "decoder in model.from")
          .or_hub_name(),
      Option::integer("vision_feature_layer",
                      "The encoder layers whose outputs are projected; -1 is the last")
          .list(),
      Option::boolean(
          "pad_to_square",
          "Pad images to a square instead of cropping them. Default: the processor's do_pad"),
  }));
}

LlavaConfig::LlavaConfig(const Config& model)
    : model(model),
      encoder_key(model.is_whole ? "from" : "encoder_from"),
      encoder_path(model.source.find<std::string>(encoder_key)),
      encoder(model.source, config_in(model.source, encoder_key, encoder_path)),
      feature_layers{model.is_whole ? -2 : encoder.family().feature_layer} {
  const rt::Options& source = model.source;
  if (model.is_whole) {
    read(*model.stored);
  } else if (encoder.class_tokens() == 0) {
    vision_feature_select_strategy = "full";
  }
  kJoint.read(source, *this);
  if (mm_projector == "linear") projector_hidden_act = "linear";
  feature_layers =
      source.find<std::vector<int64_t>>("vision_feature_layer").value_or(feature_layers);
  if (feature_layers.empty())
    source.refuse("vision_feature_layer", "got an empty list, expected at least one layer");
  const int64_t blocks = encoder.num_hidden_layers;
  for (int64_t& layer : feature_layers) {
    if (layer < -blocks - 1 || layer > blocks)
      source.refuse("vision_feature_layer", "got ", layer, ", expected ", -blocks - 1, " to ",
                    blocks);
    if (layer < 0) layer += blocks + 1;
  }
  if (encoder.takes_any_size() && dropped_rows() > 0)
    source.refuse("vision_feature_select_strategy",
                  "Pixtral has no class token to drop; set it to full");
}

void LlavaConfig::read(const keys::JsonConfig& stored) {
  image_token_index = stored.get<int64_t>("image_token_id", 32000);
  kJoint.read(stored, *this, &model.source);
  if (!model.source.has("image_token_index"))
    stored.expect({{"image_token_id", image_token_index}});
  const Json* layers = stored.find("vision_feature_layer");
  feature_layers = layers != nullptr && layers->is_array()
                       ? stored.get("vision_feature_layer", feature_layers)
                       : std::vector{stored.get("vision_feature_layer", feature_layers[0])};
  // These keys only repeat the parts' sizes, and each image determines its sequence length.
  keys::finish_transformers(
      stored, "vision_config system_prompt vocab_size hidden_size image_seq_length ignore_index");
}

int64_t LlavaConfig::tokens_of(int64_t height, int64_t width) const {
  return (height / encoder.patch_size) * (width / encoder.patch_size) + encoder.class_tokens() -
         dropped_rows();
}

Json LlavaConfig::to_json() const {
  Json json{{"architectures", {"LlavaForConditionalGeneration"}},
            {"model_type", "llava"},
            {"text_config", model.decoder.to_json()},
            {"vision_config", encoder.to_json()},
            {"tie_word_embeddings", model.decoder.tie_word_embeddings},
            {"image_seq_length",
             encoder.takes_any_size() ? 1 : tokens_of(encoder.image_size, encoder.image_size)},
            {"vision_feature_layer",
             feature_layers.size() > 1 ? Json(feature_layers) : Json(feature_layers[0])}};
  kJoint.write(*this, json);
  Json kept = model.is_whole ? model.stored->for_export() : Json::object();
  for (const char* replaced : {"image_token_id", "system_prompt"}) kept.erase(replaced);
  for (const char* copy : {"vocab_size", "hidden_size"}) {
    if (kept.contains(copy)) kept[copy] = json["text_config"][copy];
  }
  for (const auto& [name, value] : kept.items()) json.emplace(name, value);
  return json;
}

}  // namespace vlm
