#include "config.h"

#include <filesystem>
#include <fstream>

#include "keys/keys.h"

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
      {size("hidden_size", "The width"), &Config::hidden_size},
      {size("num_hidden_layers", "The number of blocks").at_most(4096), &Config::num_hidden_layers},
      {size("num_attention_heads", "Heads in a block"), &Config::num_attention_heads},
      {size("intermediate_size", "The MLP's width. Default: 4 x hidden_size"),
       &Config::intermediate_size},
      {size("vocab_size", "Default: 33"), &Config::vocab_size},
      {size("mask_token_id", "Default: 32").at_least(0), &Config::mask_token_id},
      {size("pad_token_id", "Default: 1").at_least(0), &Config::pad_token_id},
      {size("max_position_embeddings", "Only exported: rotation sets no limit. Default: 1026"),
       &Config::max_position_embeddings},
      {Option::real("layer_norm_eps", "Default: 1e-5").above(0), &Config::layer_norm_eps},
      {Option::real("initializer_range", "The initial weights' deviation. Default: 0.02")
           .at_least(0),
       &Config::initializer_range},
      {keys::probability("hidden_dropout_prob", "Dropout on each branch. Default: 0"),
       &Config::hidden_dropout_prob},
      {Option::real("attention_probs_dropout_prob", "Only 0 is supported").at_least(0).at_most(0),
       &Config::attention_probs_dropout_prob},
      {Option::real("rope_theta",
                    "The rotary base, unless the weights store frequencies. Default: 10000")
           .above(0),
       &Config::rope_theta},
      {Option::boolean("token_dropout", "Zero <mask> embeddings, and rescale. Default: true"),
       &Config::token_dropout},
  }};
  return table;
}

// What this architecture cannot vary.
const Json& fixed_values() {
  static const Json values = {{"position_embedding_type", "rotary"},
                              {"emb_layer_norm_before", false},
                              {"hidden_act", "gelu"},
                              {"tie_word_embeddings", true},
                              {"is_decoder", false},
                              {"is_folding_model", false}};
  return values;
}

void read_source(const rt::Options& options, const fs::path& source, Config& config) {
  const fs::path folder = keys::folder_of(source);
  const fs::path path = folder / "config.json";
  if (!fs::exists(path)) {
    if (options.find<int64_t>("hidden_size")) return;
    options.refuse("from", path.string(),
                   " does not exist; put it there, or set the sizes in [model]");
  }
  const keys::Stored stored(options, "from", path);
  stored.expect({{"model_type", {"esm", "nv_esm"}}});
  stored.expect(fixed_values());
  key_table().read(stored, config, &options);
  config.padded_vocab_size = stored.get("padded_vocab_size", config.padded_vocab_size);
  config.qkv_weight_interleaved = stored.get("qkv_weight_interleaved", true);
  std::ifstream tokens(folder / "vocab.txt");
  for (std::string token; tokens >> token;) config.stored_vocabulary += token + '\n';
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
  return key_table().after({Option::string("preset", "One of the published sizes")
                                .one_of("8M|35M|150M|650M|3B|15B")
                                .instead_of("from")});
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

std::map<std::string, std::string> Config::export_files() const {
  Json config = fixed_values();
  config["model_type"] = "esm";
  config["architectures"] = {"EsmForMaskedLM"};
  key_table().write(*this, config);
  std::map<std::string, std::string> files = {{"config.json", config.dump(2) + '\n'}};
  if (!vocabulary().empty()) {
    files["vocab.txt"] = vocabulary();
    files["tokenizer_config.json"] = Json{{"tokenizer_class", "EsmTokenizer"}}.dump(2) + '\n';
  }
  return files;
}

}  // namespace esm2
