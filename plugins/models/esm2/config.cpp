#include "config.h"

#include <filesystem>
#include <fstream>
#include <sstream>

#include <runtime/kit/files.hpp>

#include "keys/upstream.h"

namespace esm2 {
namespace {

namespace fs = std::filesystem;
using keys::Json;
using keys::size;
using rt::Option;

constexpr const char* kVocabulary =
    "<cls>\n<pad>\n<eos>\n<unk>\nL\nA\nG\nV\nS\nE\nR\nT\nI\nD\nP\nK\nQ\nN\nF\nY\nM\nH\nW\nC\nX\nB\n"
    "U\nZ\nO\n.\n-\n<null_1>\n<mask>\n";

struct Preset {
  int64_t layers, width, heads;
};
const std::map<std::string, Preset> kPresets = {{"8M", {6, 320, 20}},    {"35M", {12, 480, 20}},
                                                {"150M", {30, 640, 20}}, {"650M", {33, 1280, 20}},
                                                {"3B", {36, 2560, 40}},  {"15B", {48, 5120, 40}}};

const keys::Table<Config>& key_table() {
  static const keys::Table<Config> table{{
      {size("hidden_size", "The hidden size"), &Config::hidden_size},
      {size("num_hidden_layers", "The number of transformer blocks").at_most(4096),
       &Config::num_hidden_layers},
      {size("num_attention_heads", "The number of attention heads"), &Config::num_attention_heads},
      {size("intermediate_size", "The MLP's hidden size. Default: 4 x hidden_size"),
       &Config::intermediate_size},
      {size("vocab_size", "The vocabulary size. Default: 33"), &Config::vocab_size},
      {size("mask_token_id", "The id of <mask>. Default: 32").at_least(0), &Config::mask_token_id},
      {size("pad_token_id", "The id of <pad>. Default: 1").at_least(0), &Config::pad_token_id},
      {size("max_position_embeddings",
            "Only written to the export, since RoPE sets no limit. Default: 1026"),
       &Config::max_position_embeddings},
      {Option::real("layer_norm_eps", "The epsilon of the norms. Default: 1e-5").above(0),
       &Config::layer_norm_eps},
      {Option::real("initializer_range", "The standard deviation of initial weights. Default: 0.02")
           .at_least(0),
       &Config::initializer_range},
      {keys::probability("hidden_dropout_prob",
                         "Dropout after attention, after the MLP and in a head. Default: 0"),
       &Config::hidden_dropout_prob},
      {Option::real("attention_probs_dropout_prob", "Attention dropout. Only 0 is supported")
           .at_least(0)
           .at_most(0),
       &Config::attention_probs_dropout_prob},
      {Option::real("rope_theta", "The RoPE base. Default: the stored frequencies, or 10000")
           .above(0),
       &Config::rope_theta},
      {Option::boolean("token_dropout",
                       "Zero the embeddings of <mask>, and rescale the others. Default: true"),
       &Config::token_dropout},
  }};
  return table;
}

// This architecture supports only these values.
const Json& fixed_values() {
  static const Json values = {{"position_embedding_type", "rotary"},
                              {"emb_layer_norm_before", false},
                              {"hidden_act", "gelu"},
                              {"tie_word_embeddings", true},
                              {"is_decoder", false},
                              {"is_folding_model", false}};
  return values;
}

// These keys only choose how Transformer Engine runs the network.
constexpr const char* kNvidiaKeys =
    "auto_map attn_input_format fuse_qkv_params micro_batch_size max_seq_length add_pooling_layer "
    "layer_precision use_quantized_model_init";

void read_stored(const rt::Options& options, const keys::JsonConfig& stored, Config& config) {
  stored.expect(fixed_values());
  const bool is_nvidias = stored.family("model_type", {"esm", "nv_esm"}) == "nv_esm";
  // transformers' defaults are not ESM-2's: without this key, positions are absolute.
  stored.require("position_embedding_type");
  for (const char* key :
       {"num_attention_heads", "attention_probs_dropout_prob", "mask_token_id", "pad_token_id"})
    stored.require(key, key);
  config.layer_norm_eps = 1e-12;
  config.hidden_dropout_prob = 0.1;
  config.token_dropout = false;
  key_table().read(stored, config, &options);

  // An export is in transformers' layout, so it keeps none of NVIDIA's keys.
  config.padded_vocab_size = stored.get("padded_vocab_size", config.padded_vocab_size);
  config.qkv_weight_interleaved = stored.get("qkv_weight_interleaved", true);
  stored.expect({{"encoder_activation", "gelu"}, {"attn_mask_type", "padding"}});
  if (is_nvidias) stored.ignore(kNvidiaKeys);
  keys::finish_transformers(stored, "esmfold_config vocab_list");
  config.published = stored.for_export();
  std::istringstream dropped(rt::text(
      "padded_vocab_size qkv_weight_interleaved encoder_activation attn_mask_type ", kNvidiaKeys));
  for (std::string key; dropped >> key;) config.published.erase(key);
}

void read_tokenizer(const fs::path& folder, Config& config) {
  std::ifstream tokens(folder / "vocab.txt");
  for (std::string token; tokens >> token;) config.stored_vocabulary += token + '\n';
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                           "tokenizer.json"}) {
    if (exists(folder / name)) config.tokenizer_files[name] = rt::files::read_json(folder / name);
  }
}

void read_source(const rt::Options& options, const fs::path& source, Config& config) {
  const fs::path folder = keys::folder_of(source);
  const fs::path path = folder / "config.json";
  if (!fs::exists(path)) {
    config.replaces_frequencies = options.has("rope_theta");
    if (options.find<int64_t>("hidden_size")) return;
    options.refuse("from", path.string(),
                   " does not exist; put it there, or set the sizes in [model]");
  }
  const keys::JsonConfig stored(options, "from", path);
  read_stored(options, stored, config);
  read_tokenizer(folder, config);
  const auto theta = options.find<double>("rope_theta");
  config.replaces_frequencies = theta && *theta != stored.get("rope_theta", config.rope_theta);
  if (config.replaces_frequencies && exists(source / "manifest.json"))
    options.refuse("rope_theta", "the checkpoint ", source.string(),
                   " holds the frequencies of another base; export it, and start from the export");
}

void check_sizes(const rt::Options& options, const Config& config) {
  for (const auto& [key, size] : {std::pair("hidden_size", config.hidden_size),
                                  {"num_hidden_layers", config.num_hidden_layers},
                                  {"num_attention_heads", config.num_attention_heads}}) {
    if (size == 0) options.refuse(key, "missing; set it, or model.preset, or model.from");
  }
  if (config.hidden_size % (2 * config.num_attention_heads) != 0) {
    options.refuse(
        options.find<int64_t>("num_attention_heads") ? "num_attention_heads" : "hidden_size",
        "a hidden_size of ", config.hidden_size, " does not split into ",
        config.num_attention_heads, " heads of an even size; make it a multiple of ",
        2 * config.num_attention_heads, ", or change num_attention_heads");
  }
  for (const auto& [key, id] :
       {std::pair("mask_token_id", config.mask_token_id), {"pad_token_id", config.pad_token_id}}) {
    if (id >= config.vocab_size) {
      options.refuse(key, "got ", id, ", expected less than vocab_size, which is ",
                     config.vocab_size);
    }
  }
}

}  // namespace

std::vector<Option> Config::options() {
  return key_table().append_to({Option::string("preset", "A published model size")
                                    .one_of("8M|35M|150M|650M|3B|15B")
                                    .instead_of("from"),
                                keys::harmless_keys()});
}

Config::Config(const rt::Options& options) {
  if (const auto name = options.find<std::string>("preset")) {
    const Preset& preset = kPresets.at(*name);
    num_hidden_layers = preset.layers;
    hidden_size = preset.width;
    num_attention_heads = preset.heads;
  } else if (const auto source = options.find<std::string>("from")) {
    read_source(options, *source, *this);
  }
  key_table().read(options, *this);
  if (intermediate_size == 0) intermediate_size = 4 * hidden_size;
  check_sizes(options, *this);
}

std::string Config::vocabulary() const {
  if (!stored_vocabulary.empty()) return stored_vocabulary;
  return mask_token_id == 32 && pad_token_id == 1 ? kVocabulary : "";
}

std::map<std::string, std::string> Config::export_files(const Task& task) const {
  Json config = published;
  config.update(fixed_values());
  config["model_type"] = "esm";
  task.describe(config);
  key_table().write(*this, config);
  std::map<std::string, std::string> files = tokenizer_files;
  files["config.json"] = config.dump(2) + '\n';
  if (!vocabulary().empty()) {
    files["vocab.txt"] = vocabulary();
    files.emplace("tokenizer_config.json",
                  Json{{"tokenizer_class", "EsmTokenizer"}}.dump(2) + '\n');
  }
  return files;
}

}  // namespace esm2
