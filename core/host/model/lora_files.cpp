#include "model/lora_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "base/url.h"
#include "config/hub_name.h"

namespace runtime {
namespace {

using nlohmann::json;

constexpr const char* kModelConfig = "config.json";

json property(const Blueprint& model, const std::string& name) {
  const auto found = model.properties.find(name);
  return found != model.properties.end() ? json(found->second) : json();
}

// Without a task type, AutoPeftModel needs the base model's class.
json auto_mapping(const Blueprint& model) {
  if (!model.files.contains(kModelConfig)) return {};
  const json config = json::parse(model.files.at(kModelConfig), nullptr, false);
  const json::json_pointer first("/architectures/0");
  if (!config.contains(first)) return {};
  return {{"base_model_class", config.at(first)}, {"parent_library", "transformers"}};
}

std::string text_of(const json& value) {
  return value.dump(2, ' ', false, json::error_handler_t::replace) + '\n';
}

}  // namespace

std::optional<TiedWeight> tied_to(const Blueprint& model, int32_t parameter) {
  const std::string key = fmt::format("lora.tied.{}", model.parameters[parameter].name);
  const auto found = model.properties.find(key);
  if (found == model.properties.end()) return std::nullopt;
  const std::vector<std::string> names = split(found->second, ' ');
  if (names.size() != 2)
    fail("property {}: got \"{}\", expected a name and a loaded name", key, found->second);
  return TiedWeight{names[0], names[1]};
}

void declare_adapter_files(const Section& settings, const AdaptedModules& modules,
                           Blueprint& model) {
  const auto from = std::ranges::find(model.sources, "from", &WeightSource::key);
  const std::string base = from != model.sources.end() ? from->path.value_or("") : "";
  const std::string portable = settings.portable_path(base);
  json config{{"peft_type", "LORA"},
              {"task_type", property(model, "lora.task_type")},
              {"base_model_name_or_path", is_url(portable) ? portable : base},
              {"r", modules.rank},
              {"lora_alpha", modules.alpha},
              {"lora_dropout", modules.dropout},
              {"bias", "none"},
              {"target_modules", modules.targets}};
  if (const auto name = hub::parse_name(portable); name && name->path.empty()) {
    config["base_model_name_or_path"] = name->repository;
    config["revision"] = name->revision;
  }
  if (config["task_type"].is_null()) config["auto_mapping"] = auto_mapping(model);
  // The factors of such a layer are the same. PEFT transposes only their product, when it merges.
  if (modules.has_transposed_target) config["fan_in_fan_out"] = true;
  if (!modules.target_parameters.empty()) config["target_parameters"] = modules.target_parameters;
  if (!modules.saved.empty()) config["modules_to_save"] = modules.saved;

  json notes;
  if (!modules.tied.empty()) notes["tied"] = modules.tied;
  if (!modules.target_parameters.empty()) notes["joins_experts"] = true;
  // A diffusers pipeline would load the adapters and drop the layers that trained in full.
  if (const json component = property(model, "lora.component");
      !component.is_null() && modules.saved.empty())
    notes["component"] = component;

  // With a config.json, loaders would mistake the folder for a full model.
  model.files.erase(kModelConfig);
  model.files[kAdapterConfig] = text_of(config);
  if (!notes.is_null()) model.files[kAdapterNotes] = text_of(notes);
  model.properties[RT_PROPERTY_WEIGHTS_STEM] = kAdapterStem;
}

}  // namespace runtime
