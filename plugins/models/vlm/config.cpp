#include "config.h"

#include "names.h"
#include "tokenizers/text.h"

namespace vlm {
namespace {

using keys::Json;
using keys::size;
using rt::Option;

constexpr const char* kActivations = "gelu|gelu_pytorch_tanh|gelu_new|quick_gelu|silu";

Option layers(const char* name, const char* help) {
  return size(name, help).at_most(1 << 10);
}

const keys::Table<DecoderConfig> kDecoder{{
    {Option::string("model_type", "The decoder's kind. Default: llama")
         .one_of("llama|mistral|qwen2"),
     &DecoderConfig::model_type},
    {size("vocab_size", "Tokens"), &DecoderConfig::vocab_size},
    {size("hidden_size", "The decoder's width"), &DecoderConfig::hidden_size},
    {size("intermediate_size", "Its MLP's width"), &DecoderConfig::intermediate_size},
    {layers("num_hidden_layers", "Its blocks"), &DecoderConfig::num_hidden_layers},
    {size("num_attention_heads", "Query heads"), &DecoderConfig::num_attention_heads},
    {size("num_key_value_heads", "Key and value heads"), &DecoderConfig::num_key_value_heads},
    {size("head_dim", "A head's size. Default: the width over the heads"),
     &DecoderConfig::head_dim},
    {size("max_position_embeddings", "The length that it is meant for"),
     &DecoderConfig::max_position_embeddings},
    {size("sliding_window", "The latest keys that a query sees; 0 for all").at_least(0),
     &DecoderConfig::sliding_window},
    {layers("max_window_layers", "For qwen2: the first block with a window").at_least(0),
     &DecoderConfig::max_window_layers},
    {size("pad_token_id", "Its embedding gets no gradient from the lookup; -1 for none")
         .at_least(-1),
     &DecoderConfig::pad_token_id},
    {Option::real("rms_norm_eps", "Of the decoder's norms").at_least(0),
     &DecoderConfig::rms_norm_eps},
    {Option::real("initializer_range", "The deviation of new weights").above(0),
     &DecoderConfig::initializer_range},
    {Option::boolean("tie_word_embeddings", "The head is the embedding"),
     &DecoderConfig::tie_word_embeddings},
    {Option::boolean("attention_bias", "For llama"), &DecoderConfig::attention_bias},
    {Option::boolean("mlp_bias", "For llama"), &DecoderConfig::mlp_bias},
}};

const keys::Table<VisionConfig> kVision{
    {
        {Option::string("vision_model_type",
                        "The encoder's kind. Default: the files', else there is none")
             .one_of("pixtral|clip_vision_model|vit"),
         &VisionConfig::model_type},
        {size("vision_hidden_size", "The encoder's width"), &VisionConfig::hidden_size},
        {size("vision_intermediate_size", "Its MLP's width"), &VisionConfig::intermediate_size},
        {layers("vision_num_hidden_layers", "Its blocks"), &VisionConfig::num_hidden_layers},
        {size("vision_num_attention_heads", "Its query heads"), &VisionConfig::num_attention_heads},
        {size("vision_num_key_value_heads", "Its key and value heads"),
         &VisionConfig::num_key_value_heads},
        {size("vision_image_size", "A picture's side; for Pixtral, the longest").at_most(1 << 13),
         &VisionConfig::image_size},
        {size("vision_patch_size", "A patch's side").at_most(1 << 10), &VisionConfig::patch_size},
        {Option::string("vision_hidden_act", "Its activation").one_of(kActivations),
         &VisionConfig::hidden_act},
        {Option::string("vision_norm_type", "Its norms").one_of("layer|rms"),
         &VisionConfig::norm_type},
        {Option::real("vision_layer_norm_eps", "Of those").at_least(0),
         &VisionConfig::layer_norm_eps},
        {Option::real("vision_rope_theta", "Pixtral's rotary base").above(1),
         &VisionConfig::rope_theta},
        {Option::boolean("vision_qkv_bias", "Biases on its queries, keys and values"),
         &VisionConfig::qkv_bias},
        {Option::boolean("vision_proj_bias", "Biases on its other linear layers"),
         &VisionConfig::proj_bias},
    },
    "vision_"};

const keys::Table<Config> kJoint{{
    {Option::string("vision_feature_select_strategy", "default drops the class token")
         .one_of("default|full"),
     &Config::vision_feature_select_strategy},
    {Option::string("mm_projector", "Two layers, or one").one_of("mlp|linear"),
     &Config::mm_projector},
    {Option::string("projector_hidden_act", "Between the two")
         .one_of("gelu|gelu_pytorch_tanh|gelu_new|quick_gelu|silu|linear"),
     &Config::projector_hidden_act},
    {Option::boolean("multimodal_projector_bias", "The projector has biases"),
     &Config::multimodal_projector_bias},
    {size("image_token_index", "The id that a picture's rows replace").at_least(0),
     &Config::image_token_index},
    {size("num_tiles", "Cut a picture into up to this many tiles. Default: 1").at_most(256),
     &Config::num_tiles},
    {Option::boolean("add_thumbnail",
                     "After several tiles, the whole picture as one. Default: true"),
     &Config::add_thumbnail},
    {Option::boolean("add_tile_tag", "Put <tile_N> or <tile_global_thumbnail> before each tile"),
     &Config::add_tile_tag},
    {Option::boolean("add_image_start_end_tag", "Put <img> and </img> around each picture"),
     &Config::add_image_start_end_tag},
}};

std::optional<keys::Stored> config_in(const rt::Options& options, const char* key,
                                      const MaybePath& weights) {
  if (!weights) return std::nullopt;
  if (!std::filesystem::exists(*weights)) options.refuse(key, *weights, " does not exist");
  const std::filesystem::path folder = keys::folder_of(*weights);
  if (!exists(folder / "config.json") && exists(folder / "params.json"))
    return from_mistral({options, key, folder / "params.json"});
  keys::Stored stored(options, key, folder / "config.json");
  if (stored.find("quantization_config") != nullptr)
    stored.refuse("is of a quantised model; name one in bf16, fp16 or fp32");
  return stored;
}

bool is_llava(const std::optional<keys::Stored>& stored) {
  return stored && stored->get<std::string>("model_type", "") == "llava";
}

keys::Stored part_of(const keys::Stored& whole, const char* name, const Json& absent) {
  const Json values = whole.get(name, absent);
  if (!values.is_object()) whole.refuse(rt::text("has a ", name, " that is no JSON object"));
  return whole.with(values);
}

void check_heads(const rt::Options& options, const char* key, int64_t heads, int64_t key_heads) {
  if (heads % key_heads != 0)
    options.refuse(key, "got ", key_heads, ", expected a divisor of the ", heads, " query heads");
}

}  // namespace

int32_t activation_named(const std::string& name) {
  return name == "silu"         ? RT_SILU
         : name == "gelu"       ? RT_GELU
         : name == "quick_gelu" ? RT_QUICK_GELU
                                : RT_GELU_TANH;
}

// ---- The decoder ----

std::vector<Option> DecoderConfig::after(std::vector<Option> options) {
  options.push_back(
      Option::boolean("depth_init", "New layers that add to the residual start smaller with depth")
          .defaults_to("true"));
  return Rotary::table().after(kDecoder.after(options));
}

DecoderConfig::DecoderConfig(const rt::Options& options, const std::optional<keys::Stored>& stored)
    : depth_init(options.get<bool>("depth_init")) {
  if (stored)
    read(is_llava(stored) ? part_of(*stored, "text_config", Json::object()) : *stored, options);
  if (is_llava(stored) && stored->get("tie_word_embeddings", false)) tie_word_embeddings = true;
  kDecoder.read(options, *this);
  rotary.check(options, max_position_embeddings);
  check(options);
}

void DecoderConfig::read(const keys::Stored& stored, const rt::Options& options) {
  model_type =
      options.find<std::string>("model_type").value_or(stored.get("model_type", model_type));
  const auto is_absent = [&](const char* key) {
    return !stored.values().contains(key);
  };  // null differs
  if (model_type == "mistral") {
    intermediate_size = 14336;
    max_position_embeddings = 131072;
    num_key_value_heads = is_absent("num_key_value_heads") ? 8 : 0;
  } else if (model_type == "qwen2") {
    vocab_size = 151936;
    intermediate_size = 22016;
    max_position_embeddings = 32768;
    num_key_value_heads = is_absent("num_key_value_heads") ? 32 : 0;
    max_window_layers = 28;
  }
  sliding_window = is_absent("sliding_window") ? 4096 : 0;
  kDecoder.read(stored, *this, &options);
  stored.expect({{"hidden_act", "silu"}, {"attention_dropout", 0}});
  rotary.read(stored, options);
  published = stored.values();

  if (model_type != "llama") attention_bias = mlp_bias = false;
  if (model_type != "qwen2") max_window_layers = 0;
  if (model_type == "llama" || (model_type == "qwen2" && !stored.get("use_sliding_window", false)))
    sliding_window = 0;
  if (const auto kinds = stored.get<std::vector<std::string>>("layer_types", {});
      model_type == "qwen2" && !kinds.empty()) {
    if (!std::ranges::is_sorted(kinds))
      stored.refuse("has layer_types with full attention after sliding, which is not supported");
    max_window_layers = std::ranges::count(kinds, "full_attention");
  }
}

void DecoderConfig::check(const rt::Options& options) {
  if (num_key_value_heads == 0) num_key_value_heads = num_attention_heads;
  if (head_dim == 0) head_dim = hidden_size / num_attention_heads;
  check_heads(options, "num_key_value_heads", num_attention_heads, num_key_value_heads);
  if (head_dim == 0 || head_dim % 2 != 0)
    options.refuse("head_dim", "got ", head_dim, ", expected an even size for rotary positions");
  if (pad_token_id >= vocab_size)
    options.refuse("pad_token_id", "got ", pad_token_id, ", expected below the vocabulary's ",
                   vocab_size);
  if (options.has("sliding_window") && sliding_window > 0 && max_window_layers >= num_hidden_layers)
    options.refuse("max_window_layers", "at ", max_window_layers,
                   " no block has the sliding_window; lower it");
  // Otherwise transformers would load another network than the one that was trained.
  if (model_type == "llama" && sliding_window > 0)
    options.refuse("sliding_window", "llama has none; set model.model_type to mistral or qwen2");
  if (model_type != "qwen2" && max_window_layers > 0)
    options.refuse("max_window_layers", "only qwen2 has it");
  if (model_type != "llama" && (attention_bias || mlp_bias))
    options.refuse(mlp_bias ? "mlp_bias" : "attention_bias", "only llama has it");
}

// As torchtitan scales new weights with depth.
components::LayerSpec DecoderConfig::layer_spec(int64_t layer) const {
  return {hidden_size,
          num_attention_heads,
          num_key_value_heads,
          head_dim,
          intermediate_size,
          RT_NORM_RMS,
          rms_norm_eps,
          RT_SILU,
          attention_bias || model_type == "qwen2",
          attention_bias,
          mlp_bias,
          initializer_range,
          initializer_range / (depth_init ? std::sqrt(2 * (layer + 1)) : 1)};
}

Json DecoderConfig::to_json() const {
  Json json = published;
  for (const char* stale : {"dtype", "torch_dtype", "layer_types", "transformers_version",
                            "_name_or_path", "system_prompt"})
    json.erase(stale);
  kDecoder.write(*this, json);
  rotary.write(json);
  if (sliding_window == 0) json["sliding_window"] = nullptr;
  if (pad_token_id < 0) json["pad_token_id"] = nullptr;
  if (model_type == "qwen2") json["use_sliding_window"] = sliding_window > 0;
  const char* family = model_type == "qwen2"     ? "Qwen2"
                       : model_type == "mistral" ? "Mistral"
                                                 : "Llama";
  json["architectures"] = {rt::text(family, "ForCausalLM")};
  return json;
}

// ---- The encoder ----

std::vector<Option> VisionConfig::after(std::vector<Option> options) {
  return kVision.after(std::move(options));
}

VisionConfig::VisionConfig(const rt::Options& options, const std::optional<keys::Stored>& stored) {
  model_type = options.find<std::string>("vision_model_type")
                   .value_or(stored ? stored->get("model_type", model_type) : model_type);
  if (model_type != "clip_vision_model") {
    patch_size = 16;
    hidden_act = "gelu";
  }
  if (model_type == "vit") layer_norm_eps = 1e-12;
  if (is_pixtral()) {
    hidden_size = image_size = 1024;
    intermediate_size = 4096;
    num_hidden_layers = 24;
    num_attention_heads = 16;
    norm_type = "rms";
    qkv_bias = proj_bias = false;
  }
  const VisionConfig usual = *this;
  if (stored) {
    kVision.read(*stored, *this, &options);
    stored->expect({{"num_channels", 3},
                    {"attention_dropout", 0},
                    {"attention_probs_dropout_prob", 0},
                    {"hidden_dropout_prob", 0}});
    rope_theta = stored->inner("rope_parameters").get("rope_theta", rope_theta);
  }
  kVision.read(options, *this);
  if (num_key_value_heads == 0) num_key_value_heads = num_attention_heads;
  check_heads(options, "vision_num_key_value_heads", num_attention_heads, num_key_value_heads);
  if (const int64_t multiple = num_attention_heads * (is_pixtral() ? 4 : 1);
      hidden_size % multiple != 0)
    options.refuse("vision_hidden_size", "got ", hidden_size, ", expected a multiple of ", multiple,
                   " for these heads");
  if (image_size < patch_size)
    options.refuse("vision_image_size", "got ", image_size, ", expected at least a patch's ",
                   patch_size);
  if (norm_type != usual.norm_type || proj_bias != usual.proj_bias ||
      num_key_value_heads != num_attention_heads ||
      (qkv_bias != usual.qkv_bias && model_type != "vit") ||
      (is_pixtral() && layer_norm_eps != usual.layer_norm_eps))
    rt::warn("transformers has no ", model_type,
             " with these norms, biases and heads, so only this program will load the export");
}

components::LayerSpec VisionConfig::layer_spec() const {
  constexpr double kDeviation = 0.02;
  return {hidden_size,
          num_attention_heads,
          num_key_value_heads,
          hidden_size / num_attention_heads,
          intermediate_size,
          norm_type == "rms" ? RT_NORM_RMS : RT_NORM_LAYER,
          layer_norm_eps,
          activation_named(hidden_act),
          qkv_bias,
          proj_bias,
          proj_bias,
          kDeviation,
          kDeviation};
}

Json VisionConfig::to_json() const {
  Json json;
  kVision.write(*this, json);
  if (!is_pixtral()) json.erase("rope_theta");
  return json;
}

// ---- The two together ----

std::vector<Option> Config::options() {
  return kJoint.after(VisionConfig::after(DecoderConfig::after({
      Option::path(
          "encoder_from",
          "A CLIP, Pixtral or ViT folder, to join to the decoder in `from` with a new projector")
          .or_hub_name(),
      Option::path("tokenizer", "A folder with tokenizer.json. Default: that of `from`")
          .or_hub_name(),
      Option::string("stored_rotary_pairing",
                     "adjacent if the files' queries and keys are in Meta's or Mistral's order")
          .defaults_to("'halves'")
          .one_of("halves|adjacent"),
      Option::integer("vision_feature_layer",
                      "The encoder's outputs that are projected; -1 is the last block's")
          .list(),
      Option::boolean("loss_per_token", "Each answer token counts alike; else each sample does")
          .defaults_to("true"),
      Option::real("z_loss_coeff", "The weight of the mean squared log-sum-exp of the logits")
          .defaults_to("0.0")
          .at_least(0),
      Option::string("chat_format", "In place of the model's chat template")
          .one_of("chatml|llama3|mistral|vicuna|plain"),
      Option::string("system_prompt", "For conversations that have none"),
      Option::boolean("pad_to_square",
                      "Pad a picture, where CLIP would crop it. Default: the processor's do_pad"),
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
    const Json large{{"hidden_size", 1024},     {"intermediate_size", 4096},
                     {"num_hidden_layers", 24}, {"num_attention_heads", 16},
                     {"patch_size", 14},        {"image_size", 336}};
    vision.emplace(options, part_of(*stored, "vision_config", large));
  } else if (const auto encoder = config_in(options, "encoder_from", encoder_path)) {
    vision.emplace(options, encoder->inner("vision_config"));
  } else if (options.has("vision_model_type")) {
    vision.emplace(options, std::nullopt);
  }
  if (vision) read_joint();
  for (const Option& option : kJoint.after(VisionConfig::after({}))) {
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
    const Json* layers = stored->find("vision_feature_layer");
    feature_layers = layers != nullptr && layers->is_array()
                         ? stored->get("vision_feature_layer", feature_layers)
                         : std::vector{stored->get("vision_feature_layer", feature_layers[0])};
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
  }
  if (!system_prompt.empty())
    json["system_prompt"] = tokenizers::checked_text(system_prompt, "model.system_prompt");
  return json.dump(2) + '\n';
}

}  // namespace vlm
