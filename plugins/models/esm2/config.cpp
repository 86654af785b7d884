#include "config.h"

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <variant>

namespace esm2 {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using rt::Option;

constexpr const char* kVocabulary =
    "<cls>\n<pad>\n<eos>\n<unk>\nL\nA\nG\nV\nS\nE\nR\nT\nI\nD\nP\nK\nQ\nN\nF\nY\nM\nH\nW\nC\nX\nB\n"
    "U\nZ\nO\n.\n-\n<null_1>\n<mask>\n";
constexpr double kMaxSize = 1 << 24;

struct Preset {
  int64_t layers, width, heads;
};
const std::map<std::string, Preset> kPresets = {{"8M", {6, 320, 20}},    {"35M", {12, 480, 20}},
                                                {"150M", {30, 640, 20}}, {"650M", {33, 1280, 20}},
                                                {"3B", {36, 2560, 40}},  {"15B", {48, 5120, 40}}};

// One table declares the keys, reads them from [model] and config.json, and exports them.
struct Key {
  Option option;
  std::variant<int64_t Config::*, double Config::*, bool Config::*> member;
};

const std::vector<Key>& keys() {
  const auto size = [](const char* name, const char* help) {
    return Option::integer(name, help).at_least(1).at_most(kMaxSize);
  };
  static const std::vector<Key> table = {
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
      {Option::real("hidden_dropout_prob", "Dropout on each branch. Default: 0")
           .at_least(0)
           .below(1),
       &Config::hidden_dropout_prob},
      {Option::real("attention_probs_dropout_prob", "Only 0 is supported").at_least(0).at_most(0),
       &Config::attention_probs_dropout_prob},
      {Option::real("rope_theta",
                    "The rotary base, unless the weights store frequencies. Default: 10000")
           .above(0),
       &Config::rope_theta},
      {Option::boolean("token_dropout", "Zero <mask> embeddings, and rescale. Default: true"),
       &Config::token_dropout},
  };
  return table;
}

// What this architecture cannot vary.
const json& fixed_values() {
  static const json values = {{"position_embedding_type", "rotary"},
                              {"emb_layer_norm_before", false},
                              {"hidden_act", "gelu"},
                              {"tie_word_embeddings", true},
                              {"is_decoder", false},
                              {"is_folding_model", false}};
  return values;
}

bool in_range(const Option& option, double x) {
  const auto has = [&](uint32_t flag) { return (option.flags & flag) != 0; };
  return (has(RT_OPTION_ABOVE) ? x > option.minimum : x >= option.minimum) &&
         (!has(RT_OPTION_AT_MOST) || x <= option.maximum) &&
         (!has(RT_OPTION_BELOW) || x < option.maximum);
}

void read_stored_config(const rt::Options& options, const fs::path& path, Config& config) {
  const json stored = json::parse(std::ifstream(path));
  const auto given = [&](const std::string& key) {
    return stored.contains(key) && !stored[key].is_null();
  };
  const std::string type = stored.value("model_type", "esm");
  if (type != "esm" && type != "nv_esm") {
    options.refuse("from", path.string(), " has the model_type \"", type,
                   "\", expected esm or nv_esm");
  }
  for (const auto& [key, value] : fixed_values().items()) {
    if (given(key) && stored[key] != value) {
      options.refuse("from", path.string(), " has ", key, " = ", stored[key], ", but ESM-2 needs ",
                     value);
    }
  }
  for (const Key& key : keys()) {
    const char* name = key.option.name;
    if (!given(name) || options.find<double>(name)) continue;
    const json& value = stored[name];
    if (value.is_number() && !in_range(key.option, value)) {
      options.refuse("from", path.string(), " has ", name, " = ", value,
                     ", which is not supported; override it with model.", name);
    }
    std::visit([&](auto member) { value.get_to(config.*member); }, key.member);
  }
  if (given("padded_vocab_size")) config.padded_vocab_size = stored["padded_vocab_size"];
  if (given("qkv_weight_interleaved"))
    config.qkv_weight_interleaved = stored["qkv_weight_interleaved"];
}

void read_source(const rt::Options& options, const fs::path& source, Config& config) {
  const fs::path folder = fs::is_directory(source) ? source : source.parent_path();
  const fs::path path = folder / "config.json";
  if (!fs::exists(path)) {
    if (options.find<int64_t>("hidden_size")) return;
    options.refuse("from", path.string(),
                   " does not exist; put it there, or set the sizes in [model]");
  }
  try {
    read_stored_config(options, path, config);
  } catch (const json::exception& error) {
    options.refuse("from", path.string(), " is not a valid config: ", error.what());
  }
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
  std::vector<Option> options = {Option::string("preset", "One of the published sizes")
                                     .one_of("8M|35M|150M|650M|3B|15B")
                                     .instead_of("from")};
  for (const Key& key : keys()) options.push_back(key.option);
  return options;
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
  for (const Key& key : keys()) {
    std::visit(
        [&]<typename T>(T Config::* member) {
          this->*member = options.find<T>(key.option.name).value_or(this->*member);
        },
        key.member);
  }
  if (intermediate_size == 0) intermediate_size = 4 * hidden_size;
  check_sizes(options, *this);
}

std::string Config::vocabulary() const {
  if (!stored_vocabulary.empty()) return stored_vocabulary;
  return mask_token_id == 32 && pad_token_id == 1 ? kVocabulary : "";
}

std::map<std::string, std::string> Config::export_files() const {
  json config = fixed_values();
  config["model_type"] = "esm";
  config["architectures"] = {"EsmForMaskedLM"};
  for (const Key& key : keys()) {
    std::visit([&](auto member) { config[key.option.name] = this->*member; }, key.member);
  }
  std::map<std::string, std::string> files = {{"config.json", config.dump(2) + '\n'}};
  if (!vocabulary().empty()) {
    files["vocab.txt"] = vocabulary();
    files["tokenizer_config.json"] = json{{"tokenizer_class", "EsmTokenizer"}}.dump(2) + '\n';
  }
  return files;
}

}  // namespace esm2
