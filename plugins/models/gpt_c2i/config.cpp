#include "config.h"

#include <runtime/archive.hpp>

#include <cmath>
#include <map>

namespace gpt_c2i {
namespace {

using keys::probability;
using keys::size;
using rt::Option;

struct Preset {
  int64_t layers, width, heads;
};
const std::map<std::string, Preset> kPresets = {
    {"GPT-B", {12, 768, 12}},     {"GPT-L", {24, 1024, 16}},   {"GPT-XL", {36, 1280, 20}},
    {"GPT-1B", {22, 2048, 32}},   {"GPT-XXL", {48, 1536, 24}}, {"GPT-3B", {24, 3200, 32}},
    {"GPT-XXXL", {48, 2560, 40}}, {"GPT-7B", {32, 4096, 32}}};

const keys::Table<Config>& key_table() {
  static const keys::Table<Config> table{{
      {size("dim", "The hidden size"), &Config::dim},
      {size("n_layer", "The number of transformer blocks").at_most(4096), &Config::n_layer},
      {size("n_head", "The number of query heads"), &Config::n_head},
      {size("n_kv_head", "The number of key and value heads. Default: n_head"), &Config::n_kv_head},
      {size("multiple_of",
            "The MLP's hidden size is rounded up to a multiple of this. Default: 256"),
       &Config::multiple_of},
      {Option::real("ffn_dim_multiplier", "Scales the MLP's hidden size of 8/3 x dim. Default: 1")
           .above(0)
           .at_most(1024),
       &Config::ffn_dim_multiplier},
      {Option::real("rope_base", "The RoPE base. Default: 10000").above(0), &Config::rope_base},
      {Option::real("norm_eps", "The epsilon of the norms. Default: 1e-5").above(0),
       &Config::norm_eps},
      {Option::real("initializer_range", "The standard deviation of initial weights. Default: 0.02")
           .at_least(0),
       &Config::initializer_range},
      {probability("token_dropout_p", "Dropout on the embeddings. Default: 0.1"),
       &Config::token_dropout_p},
      {Option::real("attn_dropout_p", "Attention dropout. Only 0 is supported")
           .at_least(0)
           .at_most(0),
       &Config::attn_dropout_p},
      {probability("resid_dropout_p", "Dropout after attention. Default: 0.1"),
       &Config::resid_dropout_p},
      {probability("ffn_dropout_p", "Dropout after the MLP. Default: 0.1"), &Config::ffn_dropout_p},
      {probability("drop_path_rate", "The stochastic depth rate of the last block. Default: 0"),
       &Config::drop_path_rate},
      {size("num_classes", "The number of classes. Default: 1000"), &Config::num_classes},
      {probability("class_dropout_prob",
                   "The probability of replacing a label by the null class. Default: 0.1"),
       &Config::class_dropout_prob},
      {size("vocab_size", "The vocabulary size. Default: 16384").at_least(2), &Config::vocab_size},
      {size("cls_token_num", "The number of class tokens. Only 1 is supported").at_most(1),
       &Config::cls_token_num},
      {size("block_size", "Codes per image, a square number. Default: 256")
           .at_most(1 << 16)
           .instead_of("image_size"),
       &Config::block_size},
  }};
  return table;
}

void apply(const Preset& preset, Config& config) {
  config.n_layer = preset.layers;
  config.dim = preset.width;
  config.n_head = preset.heads;
  config.n_kv_head = 0;
}

void read_stored_config(const keys::JsonConfig& stored, Config& config) {
  stored.family("model_type", {"c2i"}, stored.find("n_layer") != nullptr ? "c2i" : "");
  key_table().read(stored, config, &config.source);
  config.has_null_class = stored.get("null_class", stored.get("class_dropout_prob", 0.1) > 0);
  // caption_dim is for text prompts, and the other two size the KV cache of LlamaGen's sampler.
  stored.refuse_unknown("caption_dim max_batch_size max_seq_len");
  config.published = stored.for_export();
  config.published.erase("null_class");
}

// LlamaGen's files come without a config. Their shapes give the width and depth, but not the heads.
void read_shapes(const rt::Archive& archive, Config& config) {
  const rt::Options& options = config.source;
  const int64_t classes = options.find<int64_t>("num_classes").value_or(config.num_classes);
  for (const auto& [name, layout] : archive.entries()) {
    if (name.ends_with(".ffn_norm.weight")) ++config.n_layer;
    if (name != kClassTable || layout.ndim != 2) continue;
    config.dim = layout.shape[1];
    config.has_null_class = layout.shape[0] == classes + 1;
  }
  if (options.has("preset") || options.has("n_head")) return;
  std::string alike;
  for (const auto& [name, preset] : kPresets) {
    if (preset.layers == config.n_layer && preset.width == config.dim)
      alike = rt::text(", or model.preset=", name, " if these are LlamaGen's weights");
  }
  options.refuse("n_head", "missing, and the tensors in model.from do not show it; set it", alike);
}

void choose_block_size(const rt::Options& options, Config& config) {
  if (options.find<std::string>("tokenizer") == "grey") config.downsample_size = 1;
  config.downsample_size =
      options.find<int64_t>("downsample_size").value_or(config.downsample_size);
  const std::optional<int64_t> image_size = options.find<int64_t>("image_size");
  if (!image_size && config.block_size != 0) return;
  if (!image_size && options.has("from"))
    options.refuse("image_size",
                   "missing, and the weights in model.from do not show their resolution; set it to "
                   "the one that they were trained at, such as 384 for c2i_L_384.pt");
  if (config.downsample_size == 0) config.downsample_size = 16;
  const int64_t side = image_size.value_or(256), grid = side / config.downsample_size;
  if (side % config.downsample_size != 0 || grid > 256) {
    options.refuse("image_size", "got ", side,
                   ", expected 1 to 256 times downsample_size, which is ", config.downsample_size);
  }
  config.block_size = grid * grid;
}

void check_sizes(const rt::Options& options, const Config& config) {
  for (const auto& [key, size] :
       {std::pair("dim", config.dim), {"n_layer", config.n_layer}, {"n_head", config.n_head}}) {
    if (size == 0) options.refuse(key, "missing; set it, or model.preset");
  }
  if (config.dim % (4 * config.n_head) != 0) {
    options.refuse(options.find<int64_t>("n_head") ? "n_head" : "dim", "a dim of ", config.dim,
                   " does not split into ", config.n_head,
                   " heads whose size is a multiple of 4; make it a multiple of ",
                   4 * config.n_head, ", or change n_head");
  }
  if (config.n_head % config.n_kv_head != 0)
    options.refuse("n_kv_head", "got ", config.n_kv_head,
                   ", expected a divisor of n_head, which is ", config.n_head);
  if (config.grid_size() * config.grid_size() != config.block_size)
    options.refuse("block_size", "got ", config.block_size,
                   ", expected a square, such as 256 or 576");
  if (config.feed_forward_size() == 0)
    options.refuse("ffn_dim_multiplier", "it leaves the MLP no width; raise it");
}

}  // namespace

std::vector<Option> Config::options() {
  return key_table().append_to(
      {Option::string("preset", "A published model size")
           .one_of("GPT-B|GPT-L|GPT-XL|GPT-1B|GPT-XXL|GPT-3B|GPT-XXXL|GPT-7B"),
       Option::string("model_type", "LlamaGen's model type. Only c2i is supported").one_of("c2i"),
       Option::path("tokenizer",
                    "For `sample` and `prepare`: a VQ model's weights, or grey for grey levels")
           .or_hub_name()
           .keeps_results()
           .one_of("grey"),
       size("image_size", "The image's side length in pixels").instead_of("block_size"),
       size("downsample_size",
            "The tokenizer's downsampling factor. Default: 16, or 1 for grey levels"),
       keys::harmless_keys()});
}

Config::Config(const rt::Options& options) : source(options) {
  if (const auto from = options.find<std::string>("from")) {
    // A single weights file may be in the same folder as another model's config.
    const auto path = keys::folder_of(*from) / "config.json";
    const auto is_llamagens = [](const keys::JsonConfig& stored) {
      return stored.get<std::string>("model_type", "") == "c2i" ||
             (stored.find("n_layer") != nullptr && stored.find("dim") != nullptr);
    };
    if (exists(path) &&
        (std::filesystem::is_directory(*from) || is_llamagens({options, "from", path}))) {
      read_stored_config({options, "from", path}, *this);
    } else {
      read_shapes(rt::Archive(*from), *this);
    }
  }
  if (const auto name = options.find<std::string>("preset")) apply(kPresets.at(*name), *this);
  key_table().read(options, *this);
  if (n_kv_head == 0) n_kv_head = n_head;
  has_null_class = has_null_class || class_dropout_prob > 0;
  choose_block_size(options, *this);
  check_sizes(options, *this);
}

int64_t Config::feed_forward_size() const {
  const int64_t usual = 8 * dim / 3;
  const auto scaled = static_cast<int64_t>(ffn_dim_multiplier * static_cast<double>(usual));
  return (scaled + multiple_of - 1) / multiple_of * multiple_of;
}

int64_t Config::grid_size() const {
  return std::lround(std::sqrt(block_size));
}

// Writes only LlamaGen's `ModelArgs`, plus null_class if those cannot describe the class table.
std::string Config::to_json() const {
  keys::Json json = published;
  json["model_type"] = "c2i";
  key_table().write(*this, json);
  if (has_null_class && class_dropout_prob == 0) json["null_class"] = true;
  return json.dump(2) + '\n';
}

}  // namespace gpt_c2i
