#include "processor_files.h"

#include "vlm_inputs/processor.h"

namespace vlm {
namespace {

using files::Path;
using keys::Json;
using vlm_inputs::ImageSettings;

constexpr int64_t kMaxFileBytes = 1 << 28;
constexpr int kBilinear = 2, kBicubic = 3;  // Pillow's numbers

constexpr std::string_view kPreludeEnd = "{{ '' if 'the template for strings follows' }}";

// transformers' processors pass lists of parts, which this makes the strings that a template takes.
std::string prelude_for_parts(const std::string& image_token) {
  return rt::text(
      "{% set joined = namespace(turns=[], text='') %}{% for turn in messages %}"
      "{% set joined.text = turn.content if turn.content is string else '' %}"
      "{% for part in turn.content if turn.content is not string %}"
      "{% set joined.text = joined.text + (part.text if part.type == 'text' else ",
      Json(image_token + "\n"),
      ") %}{% endfor %}{% set joined.turns = joined.turns + [{'role': turn.role, 'content': "
      "joined.text}] %}"
      "{% endfor %}{% set messages = joined.turns %}",
      kPreludeEnd);
}

std::string pretty(const Json& json) {
  return json.dump(2) + '\n';
}

std::optional<keys::Stored> if_there(const Config& config, const char* key, const Path& path) {
  return exists(path) ? std::optional(keys::Stored(config.source, key, path)) : std::nullopt;
}

// A size is a number, or an object with one of several keys.
int64_t side_in(const keys::Stored& stored, const char* key, int64_t absent) {
  const Json* value = stored.find(key);
  if (value == nullptr || !value->is_object()) return stored.get(key, absent);
  const keys::Stored sides = stored.inner(key);
  return sides.get("shortest_edge", sides.get("longest_edge", sides.get("height", absent)));
}

void read_processor(const keys::Stored& stored, const Config& config, ImageSettings& images) {
  stored.expect({{"do_resize", true},
                 {"do_rescale", true},
                 {"do_normalize", true},
                 {"resample", {kBilinear, kBicubic}}});
  if (std::abs(stored.get("rescale_factor", 1.0 / 255) * 255 - 1) > 1e-6)
    stored.refuse("has a rescale_factor other than 1/255");
  images.mean = stored.get("image_mean", images.mean);
  images.deviation = stored.get("image_std", images.deviation);
  images.is_bilinear =
      stored.get("resample", images.is_bilinear ? kBilinear : kBicubic) == kBilinear;
  const int64_t size = side_in(stored, "size", images.side),
                crop = side_in(stored, "crop_size", size);
  if (std::ranges::min(images.deviation) <= 0 || crop < 1 || size < crop || size > 1 << 14)
    stored.refuse("needs a positive image_std, and a size from its crop_size to 16384");
  if (images.fit == "free" && !config.source.has("vision_image_size"))
    images.side = std::min(images.side, size);
  if (images.fit != "crop") return;
  if (stored.inner("size").find("height") != nullptr && size == crop) images.fit = "stretch";
  images.resize_to = size * images.side / crop;
  images.pads_to_square = stored.get("do_pad", false);
}

ImageSettings image_settings(const Config& config) {
  const VisionConfig& vision = *config.vision;
  ImageSettings images{.fit = vision.is_pixtral()          ? "free"
                              : vision.model_type == "vit" ? "stretch"
                                                           : "crop",
                       .side = vision.image_size,
                       .resize_to = vision.image_size,
                       .patch_size = vision.patch_size,
                       .token_id = config.image_token_index,
                       .extra_tokens = config.tokens_of(0, 0),
                       .max_tiles = config.num_tiles,
                       .adds_thumbnail = config.add_thumbnail,
                       .adds_tile_tags = config.add_tile_tag,
                       .adds_image_tags = config.add_image_start_end_tag};
  if (vision.model_type == "vit") {
    images.is_bilinear = true;
    images.mean = images.deviation = {0.5, 0.5, 0.5};
  }
  if (const MaybePath& weights = config.is_whole ? config.path : config.encoder_path) {
    const char* key = config.is_whole ? "from" : "encoder_from";
    const auto both = if_there(config, key, keys::folder_of(*weights) / "processor_config.json");
    const auto own = if_there(config, key, keys::folder_of(*weights) / "preprocessor_config.json");
    if (both && both->find("image_processor") != nullptr) {
      read_processor(both->inner("image_processor"), config, images);
    } else if (own) {
      read_processor(*own, config, images);
    }
  }
  images.pads_to_square = config.source.find<bool>("pad_to_square").value_or(images.pads_to_square);
  if (images.pads_to_square && (images.fit != "crop" || images.max_tiles > 1))
    config.source.refuse("pad_to_square",
                         "it is for CLIP's pictures without tiles; set it to false");
  return images;
}

void export_processor(rt::Model& model, const Config& config, const ImageSettings& images,
                      const std::string& image_token) {
  const Json square{{"height", images.side}, {"width", images.side}};
  const bool is_free = images.fit == "free";
  Json pictures{{"image_mean", images.mean},
                {"image_std", images.deviation},
                {"resample", images.is_bilinear ? kBilinear : kBicubic},
                {"do_resize", true},
                {"do_rescale", true},
                {"do_normalize", true},
                {"do_convert_rgb", true}};
  Json processor{{"processor_class", is_free ? "PixtralProcessor" : "LlavaProcessor"},
                 {"patch_size", images.patch_size},
                 {"image_token", image_token}};
  if (is_free) {
    pictures.update(
        {{"image_processor_type", "PixtralImageProcessor"},
         {"size", {{"longest_edge", images.side}}},
         {"patch_size", {{"height", images.patch_size}, {"width", images.patch_size}}}});
  } else {
    pictures.update(
        {{"image_processor_type",
          images.pads_to_square ? "LlavaImageProcessor" : "CLIPImageProcessor"},
         {"size", images.fit == "crop" ? Json{{"shortest_edge", images.resize_to}} : square},
         {"crop_size", square},
         {"do_center_crop", true},
         {"do_pad", images.pads_to_square}});
    processor.update({{"vision_feature_select_strategy", config.vision_feature_select_strategy},
                      {"num_additional_image_tokens", 1}});
  }
  model.add_export_file("preprocessor_config.json", pretty(pictures));
  model.add_export_file("processor_config.json", pretty(processor));
}

// The tokenizer's files, and what they say.
class TokenizerFiles {
 public:
  TokenizerFiles(const Config& config, const char* key, Path folder)
      : config_(config),
        key_(key),
        folder_(std::move(folder)),
        main_(config.source, key, folder_ / "tokenizer.json"),
        tokens_(main_.values()),
        settings_(if_there(config, key, folder_ / "tokenizer_config.json")
                      .value_or(main_.with(Json::object()))) {}

  // The id of an added token, which is made if need be.
  int64_t ensure(const std::string& content) {
    int64_t next = 0;
    try {
      for (const Json& id : tokens_.at("model").at("vocab"))
        next = std::max(next, id.get<int64_t>() + 1);
      for (const Json& token : tokens_["added_tokens"]) {
        if (token.at("content") == content) return token.at("id");
        next = std::max(next, token.at("id").get<int64_t>() + 1);
      }
      tokens_["added_tokens"].push_back({{"id", next},
                                         {"content", content},
                                         {"single_word", false},
                                         {"lstrip", false},
                                         {"rstrip", false},
                                         {"normalized", false},
                                         {"special", true}});
    } catch (const Json::exception& error) {
      main_.refuse(rt::text("is no BPE tokenizer: ", error.what()));
    }
    rt::log("the tokenizer gets the token ", content, ", of the id ", next);
    return next;
  }

  std::string added_token(int64_t id) const {
    for (const Json& token : tokens_.value("added_tokens", Json())) {
      if (token.contains("id") && token["id"] == id)
        return main_.with(token).get<std::string>("content", "");
    }
    return "";
  }

  void describe(vlm_inputs::Settings& settings) const {
    settings.tokenizer_path = folder_ / "tokenizer.json";
    settings.bos_token = named_token("bos_token");
    settings.eos_token = named_token("eos_token");
    settings.system_prompt = config_.system_prompt;
    if (const auto format = config_.source.find<std::string>("chat_format")) {
      settings.chat_template = vlm_inputs::built_in_templates().at(*format);
      settings.template_origin = "model.chat_format = " + *format;
    } else {
      read_template(settings);
    }
  }

  std::string text() const { return tokens_.dump(); }

  // `end_ids` are the tokens at which generation stops, if they are known.
  void add_to_export(rt::Model& model, const std::set<int64_t>& end_ids) const {
    Json settings = settings_.values();
    for (const char* elsewhere : {"chat_template", "added_tokens_decoder"})
      settings.erase(elsewhere);
    model.add_export_file("tokenizer_config.json", pretty(settings));
    if (const auto names = if_there(config_, key_, folder_ / "special_tokens_map.json"))
      model.add_export_file("special_tokens_map.json", pretty(names->values()));

    const auto stored = if_there(config_, key_, folder_ / "generation_config.json");
    Json generation = stored ? stored->values() : Json::object();
    generation.erase("_from_model_config");
    std::set<Json> ends(end_ids.begin(), end_ids.end());
    for (const Json& id : generation["eos_token_id"]) ends.insert(id);
    generation["eos_token_id"] = ends;
    if (!ends.empty()) model.add_export_file("generation_config.json", pretty(generation));
  }

 private:
  std::string named_token(const char* name) const {
    const keys::Stored file =
        settings_.find(name) != nullptr
            ? settings_
            : if_there(config_, key_, folder_ / "special_tokens_map.json").value_or(settings_);
    const Json* token = file.find(name);
    return token != nullptr && token->is_object() ? file.inner(name).get<std::string>("content", "")
                                                  : file.get<std::string>(name, "");
  }

  // From the first file that has one, in transformers' order.
  void read_template(vlm_inputs::Settings& settings) const {
    if (const Path path = folder_ / "chat_template.jinja"; exists(path)) {
      settings.template_origin = path;
      settings.chat_template = tokenizers::checked_text(files::read(path, kMaxFileBytes), path);
      if (const size_t end = settings.chat_template.find(kPreludeEnd); end != std::string::npos)
        settings.chat_template.erase(0, end + kPreludeEnd.size());
      return;
    }
    for (const char* name :
         {"chat_template.json", "processor_config.json", "tokenizer_config.json"}) {
      const auto file = if_there(config_, key_, folder_ / name);
      const Json* found = file ? file->find("chat_template") : nullptr;
      if (found == nullptr) continue;
      settings.template_origin = folder_ / name;
      for (const Json& one : *found) {  // a string, or a list of named ones
        if (one.is_string()) settings.chat_template = one;
        if (one.contains("name") && one["name"] == "default")
          settings.chat_template = file->with(one).get<std::string>("template", "");
      }
      return;
    }
  }

  const Config& config_;
  const char* key_;
  Path folder_;
  keys::Stored main_;
  Json tokens_;
  keys::Stored settings_;
};

std::optional<TokenizerFiles> find_tokenizer(const Config& config) {
  if (const auto named = config.source.find<std::string>("tokenizer"))
    return TokenizerFiles(config, "tokenizer",
                          std::filesystem::exists(*named) ? keys::folder_of(*named) : Path(*named));
  if (config.path && exists(keys::folder_of(*config.path) / "tokenizer.json"))
    return TokenizerFiles(config, "from", keys::folder_of(*config.path));
  return std::nullopt;
}

void choose_image_tokens(Config& config, std::optional<TokenizerFiles>& tokenizer) {
  int64_t& size = config.decoder.vocab_size;
  if (config.image_token_index < 0 && !tokenizer) config.image_token_index = size - 1;
  if (config.image_token_index < 0) {
    const bool is_pixtral = config.vision->is_pixtral();
    int64_t last = config.image_token_index = tokenizer->ensure(is_pixtral ? "[IMG]" : "<image>");
    for (const char* token : {vlm_inputs::kRowBreak, vlm_inputs::kImageEnd})
      last = is_pixtral ? std::max(last, tokenizer->ensure(token)) : last;
    config.added_rows = std::max<int64_t>(0, last + 1 - size);
    size += config.added_rows;
  }
  if (config.image_token_index >= size)
    config.source.refuse("image_token_index", "got ", config.image_token_index,
                         ", expected below the vocabulary's ", size);
}

}  // namespace

void read_processor_files(rt::Model& model, const rt::Blueprint& blueprint, Config& config) {
  std::optional<TokenizerFiles> tokenizer = find_tokenizer(config);
  vlm_inputs::Settings settings;
  if (config.vision) {
    choose_image_tokens(config, tokenizer);
    settings.images = image_settings(config);
    model.add_property("input_ids.reserved", rt::text(config.image_token_index));
  }
  if (!tokenizer) return;
  tokenizer->describe(settings);
  const std::string tokens = tokenizer->text();
  model.add_property(vlm_inputs::kTokenizerProperty, tokens);
  model.add_export_file("tokenizer.json", tokens);
  model.add_property(vlm_inputs::kSettingsProperty,
                     Json(settings).dump(-1, ' ', false, Json::error_handler_t::replace));

  const std::string image_token = tokenizer->added_token(config.image_token_index);
  std::string chat_template = settings.chat_template;
  std::set<int64_t> end_ids;
  try {
    const vlm_inputs::Processor processor(blueprint);
    end_ids = processor.chat.end_ids();
    if (config.vision && !processor.chat.takes_parts())
      chat_template.insert(0, prelude_for_parts(image_token));
  } catch (const rt::Error&) {  // NOLINT(bugprone-empty-catch)
    // Tokenized data needs no chat format, and whatever does need one reports this itself.
  }
  tokenizer->add_to_export(model, end_ids);
  if (!chat_template.empty()) model.add_export_file("chat_template.jinja", chat_template);
  if (config.vision) export_processor(model, config, settings.images, image_token);
}

}  // namespace vlm
