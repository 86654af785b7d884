#include "qwen/qwen_vl.h"

#include "keys/upstream.h"
#include "names.h"

namespace vlm {
namespace {

using keys::Json;
using rt::Option;

// A key without help is declared by LLaVA's encoders too.
const keys::Table<TowerSizes>& tower_table() {
  static const keys::Table<TowerSizes> table{
      {{layer_count("vision_depth", "For Qwen-VL: the number of encoder blocks"),
        &TowerSizes::depth},
       {keys::size("vision_num_heads", "For Qwen-VL: the encoder's heads"), &TowerSizes::num_heads},
       {keys::size("vision_patch_size", "").at_most(1 << 10), &TowerSizes::patch_size},
       {keys::size("vision_spatial_merge_size", "For Qwen-VL: the patches per side of one token")
            .at_most(16),
        &TowerSizes::spatial_merge_size},
       {keys::size("vision_temporal_patch_size", "For Qwen-VL: the frames that share a patch")
            .at_most(16),
        &TowerSizes::temporal_patch_size},
       {Option::string("vision_hidden_act", "").one_of(kActivations), &TowerSizes::hidden_act},
       {Option::real("vision_initializer_range",
                     "For Qwen-VL: the standard deviation of the encoder's initial weights")
            .above(0),
        &TowerSizes::initializer_range}},
      "vision_"};
  return table;
}

}  // namespace

const keys::Table<QwenVl::TokenIds>& QwenVl::token_table() {
  const auto id = [](const char* name, const char* help) {
    return keys::size(name, help).at_least(0);
  };
  static const keys::Table<TokenIds> table{
      {{id("image_token_id", "For Qwen-VL: the id of <|image_pad|>"), &TokenIds::image},
       {id("video_token_id", "For Qwen-VL: the id of <|video_pad|>"), &TokenIds::video},
       {id("vision_start_token_id", "For Qwen-VL: the id of <|vision_start|>"), &TokenIds::start},
       {id("vision_end_token_id", "For Qwen-VL: the id of <|vision_end|>"), &TokenIds::end}}};
  return table;
}

std::vector<Option> QwenVl::options() {
  return token_table().append_to(tower_table().append_to(preprocessing_options()));
}

Option QwenVl::block_list(const char* name, const char* help) {
  return layer_count(name, help).at_least(0).list();
}

QwenVl::QwenVl(const Config& config, Traits traits) : config_(config), traits_(std::move(traits)) {
  const rt::Options& options = config.source;
  if (const auto& whole = config.stored) {
    ids_ = {151655, 151656, 151652, 151653};
    token_table().read(*whole, ids_, &options);
    stored_ = whole->part("vision_config");
    tower_table().read(*stored_, traits_.tower, &options);
    read_axial_rotary(*stored_, traits_.tower.rope_theta);
    // Beside a text_config, transformers ignores the decoder's keys of the top level.
    keys::finish_transformers(
        *whole,
        "vision_token_id system_prompt vocab_size hidden_size intermediate_size num_hidden_layers "
        "num_attention_heads num_key_value_heads hidden_act max_position_embeddings "
        "initializer_range rms_norm_eps use_sliding_window sliding_window max_window_layers "
        "attention_dropout rope_theta rope_scaling");
  }
  token_table().read(options, ids_);
  tower_table().read(options, traits_.tower);
}

void QwenVl::finish_reading() {
  const std::string& type = decoder().model_type;
  if (stored_) {
    stored_->family("model_type", {type, type + "_vision"}, type);
    stored_->expect({{"in_channels", 3}, {"in_chans", 3}});
    if (!config_.source.has("hidden_size"))
      stored_->expect({{traits_.output_size_key, decoder().hidden_size}});
    // transformers has never read spatial_patch_size.
    keys::finish_transformers(*stored_, rt::text("spatial_patch_size ", traits_.output_size_key));
    exported_ = stored_->for_export();
    exported_.erase("spatial_patch_size");
  }
  tower_table().write(sizes(), exported_);
  exported_[traits_.output_size_key] = decoder().hidden_size;
}

void QwenVl::check_width(const char* key, int64_t width) const {
  if (width % (4 * sizes().num_heads) != 0)
    config_.source.refuse(key, "got ", width, ", expected a multiple of ", 4 * sizes().num_heads,
                          " for the encoder's ", sizes().num_heads, " heads");
}

std::vector<Vision::Token> QwenVl::tokens() {
  return {{"<|vision_start|>", &ids_.start, "vision_start_token_id"},
          {"<|vision_end|>", &ids_.end, "vision_end_token_id"},
          {"<|image_pad|>", &ids_.image, "image_token_id"},
          {"<|video_pad|>", &ids_.video, "video_token_id"}};
}

VideoProcessor QwenVl::video_processor() const {
  rt::chat::VideoSettings videos{.max_tokens = 128000};
  videos.frames.min_pixels = int64_t{128} * 28 * 28;
  videos.frames.max_pixels = int64_t{768} * 28 * 28;
  return {"Qwen2VLVideoProcessor", videos};
}

void QwenVl::describe(rt::chat::Settings& settings) const {
  read_preprocessing(config_, sizes(), traits_.processor, video_processor(), settings);
  // Grounding data marks objects and their boxes with these.
  settings.content_tokens = {"<|object_ref_start|>", "<|object_ref_end|>", "<|box_start|>",
                             "<|box_end|>",          "<|quad_start|>",     "<|quad_end|>"};
  settings.images.token_id = ids_.image;
  settings.images.start_id = ids_.start;
  settings.images.end_id = ids_.end;
  settings.videos.token_id = ids_.video;
  settings.videos.has_timestamps = timing().has_timestamps;
  settings.videos.gives_seconds = timing().positions_per_second > 0;
}

void QwenVl::export_processor(rt::Model& model, const rt::chat::Settings& settings,
                              const TokenizerFiles& /*tokenizer*/) const {
  export_preprocessing(model, traits_.processor, video_processor().name, settings);
}

Json QwenVl::to_json() const {
  Json json = decoder().to_json();
  if (traits_.has_nested_files) {
    Json text = std::exchange(json, {});
    for (const char* key : {"architectures", "model_type", "tie_word_embeddings"})
      json[key] = text[key];
    text.erase("architectures");
    text["model_type"] = decoder().model_type + "_text";
    json["text_config"] = text;
  }
  token_table().write(ids_, json);
  json["vision_config"] = exported_;
  return json;
}

void QwenVl::name(rt::ParameterSpec& spec) const {
  spec.loaded_name = loaded_name(spec.name);
  if (traits_.has_nested_files) spec.export_names = {spec.loaded_name};
}

void QwenVl::declare(rt::Model& model, rt::Field ids) {
  grids_.emplace(model, ids, std::array{ids_.image, ids_.video}, sizes(), timing());
  add_units(tower_.emplace(model, *this, *grids_, sizes(), decoder().hidden_size));
}

}  // namespace vlm
