#include "config.h"

#include "json_files.h"
#include "llava/llava.h"

namespace vlm {
namespace {

using keys::Json;
using rt::Option;

bool has_option(const std::vector<Option>& options, std::string_view name) {
  return std::ranges::count(options, name, &Option::name) > 0;
}

// Families share some keys. The first declaration gives the help.
std::vector<Option> all_vision_options() {
  std::vector<Option> all = LlavaConfig::options();
  for (const Family& family : families()) {
    for (const Option& option : family.vision_options) {
      if (!has_option(all, option.name)) all.push_back(option);
    }
  }
  return all;
}

}  // namespace

Option layer_count(const char* name, const char* help) {
  return keys::size(name, help).at_most(1 << 10);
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

void read_axial_rotary(const keys::JsonConfig& stored, double& rope_theta) {
  const keys::JsonConfig rotary = stored.part("rope_parameters");
  rotary.expect({{"rope_type", {"default", "axial"}}});
  if (const Json* theta = rotary.find(Option::real("rope_theta", "").above(1))) rope_theta = *theta;
  rotary.refuse_unknown();
}

std::vector<Option> Config::options() {
  std::vector<Option> all = language::Model::options();
  all.push_back(
      Option::string("stored_rotary_pairing",
                     "The RoPE layout of the stored query and key weights: adjacent for Meta's and "
                     "Mistral's original format")
          .defaults_to("'halves'")
          .one_of("halves|adjacent"));
  all = DecoderConfig::append_to(std::move(all));
  std::ranges::copy(all_vision_options(), std::back_inserter(all));
  return all;
}

Config::Config(const rt::Options& options)
    : source(options),
      path(options.find<std::string>("from")),
      stored(config_in(options, "from", path)),
      decoder(options, stored),
      system_prompt(language::read_system_prompt(options, stored)) {
  const Family& family = decoder.family();
  const bool has_tower = family.make_vision != nullptr;
  is_whole = is_llava(stored) || (stored && has_tower);
  vision = has_tower ? family.make_vision(*this) : make_llava(*this);
  const std::vector<Option> obeyed = has_tower ? family.vision_options : LlavaConfig::options();
  for (const Option& option : all_vision_options()) {
    if (!options.has(option.name)) continue;
    if (!vision)
      options.refuse(option.name,
                     "the model has no encoder; set model.encoder_from or model.vision_model_type");
    if (has_option(obeyed, option.name)) continue;
    std::string names;
    for (const Option& other : obeyed) names += rt::text(names.empty() ? "" : ", ", other.name);
    options.refuse(option.name, has_tower ? family.model_type : "llava",
                   " does not have this key; those of its encoder are ", names);
  }
}

std::string Config::to_json() const {
  Json json = vision ? vision->to_json() : decoder.to_json();
  language::write_system_prompt(system_prompt, json);
  return pretty(json);
}

}  // namespace vlm
