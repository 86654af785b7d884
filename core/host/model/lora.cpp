#include "model/lora.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "model/lora_files.h"
#include "model/lora_names.h"
#include "model/lora_start.h"

namespace runtime {
namespace {

constexpr std::string_view kWeight = ".weight";

std::set<int32_t> chosen_by(const LoraSettings& lora, const char* key, const Patterns& patterns,
                            const Blueprint& model, const std::set<int32_t>& candidates,
                            const char* kind) {
  std::set<int32_t> chosen;
  for (const std::string& pattern : patterns) {
    std::set<int32_t> named = named_by(pattern, model, candidates);
    if (named.empty()) {
      std::vector<std::string> modules;
      for (const int32_t index : candidates) {
        const std::string module = module_of(model.parameters[index].name);
        modules.push_back(module.substr(module.rfind('.') + 1));
      }
      std::ranges::sort(modules);
      modules.erase(std::ranges::unique(modules).begin(), modules.end());
      lora.refuse(key, "\"{}\" matches no {} that would train; the layers' names end in: {}",
                  pattern, kind, fmt::join(modules, ", "));
    }
    chosen.merge(named);
  }
  return chosen;
}

// Returns the outermost of `layers` that contains the parameter, since PEFT saves that one whole.
std::optional<std::string> enclosing_layer(std::string_view name,
                                           const std::set<std::string>& layers) {
  const auto found = std::ranges::find_if(
      layers, [&](const std::string& layer) { return name.starts_with(layer + "."); });
  return found != layers.end() ? std::optional(*found) : std::nullopt;
}

void check_sharing_is_declared(const LoraSettings& lora, const Blueprint& model, int32_t index) {
  const auto uses = [&](const rt_unit& unit) {
    return std::ranges::count(parameters_of(unit), index) > 0;
  };
  if (std::ranges::count_if(model.units, uses) < 2 || tied_to(model, index)) return;
  lora.refuse("also_train",
              "it matches {}, which two layers share, and PEFT would load it into only one; remove "
              "that pattern",
              model.parameters[index].name);
}

bool is_adaptable(const rt_parameter& parameter) {
  return has_experts(parameter)
             ? parameter.ndim == 3
             : parameter.ndim == 2 && std::string_view(parameter.name).ends_with(kWeight);
}

// Adds lora_A, which has the weight's columns, or lora_B, which has its rows. Each keeps the
// segments of those, and of the experts. `module` is the name that PEFT gives the adapter.
int32_t add_factor(Blueprint& model, int32_t index, bool is_down, int64_t rank,
                   const std::string& module) {
  const rt_parameter weight = model.parameters[index];
  const std::string suffix(is_down ? kDownSuffix : kUpSuffix);
  const std::string name = (has_experts(weight) ? weight.name : module_of(weight.name)) + suffix;
  const int32_t narrowed = weight.ndim - (is_down ? 2 : 1);
  Shape shape = shape_of(weight);
  shape[narrowed] = rank;
  std::vector<rt_segment> segments;
  std::ranges::copy_if(std::span(weight.segments, weight.segment_count),
                       std::back_inserter(segments),
                       [&](const rt_segment& segment) { return segment.dimension != narrowed; });
  model.add(rt_parameter{.struct_size = sizeof(rt_parameter),
                         .name = name.c_str(),
                         .shape = shape.data(),
                         .ndim = weight.ndim,
                         .flags = weight.flags & RT_PARAMETER_FLOAT32,
                         .init = is_down ? RT_INIT_UNIFORM : RT_INIT_CONSTANT,
                         .scale = is_down ? 1 / std::sqrt(shape.back()) : 0,
                         .segments = segments.data(),
                         .segment_count = static_cast<int32_t>(segments.size())});
  const auto added = static_cast<int32_t>(model.parameters.size() - 1);
  model.add_beside(index, added);
  model.export_as(added, kPeftPrefix + module + suffix);
  return added;
}

// PEFT adapts a parameter that is not a linear module's weight by wrapping its module. Each later
// target of that module wraps the result again.
std::string peft_module_of(const Blueprint& model, int32_t index,
                           const std::set<int32_t>& targets) {
  const std::string module = module_of(loaded_name_of(model.parameters[index]));
  std::string wrapped = module;
  for (auto later = targets.upper_bound(index); later != targets.end(); ++later) {
    if (module_of(loaded_name_of(model.parameters[*later])) != module) break;
    wrapped += ".base_layer";
  }
  return wrapped;
}

void list_target(const LoraSettings& lora, const Blueprint& model, int32_t index,
                 AdaptedModules& modules) {
  const rt_parameter& weight = model.parameters[index];
  if (is_module_weight(model, index)) {
    modules.targets.insert(module_of(loaded_name_of(weight)));
    modules.has_transposed_target |= is_transposed(weight);
    return;
  }
  if (modules.dropout != 0)
    lora.refuse("dropout",
                "got {}, but PEFT has no dropout for the adapter of {}; set it to 0, or "
                "remove that weight from lora.targets",
                modules.dropout, weight.name);
  modules.target_parameters.insert(loaded_name_of(weight));
}

// Returns the layers that train in full. PEFT saves whole layers.
std::set<std::string> choose_whole_layers(const LoraSettings& lora, const Blueprint& model,
                                          const std::set<int32_t>& trainable,
                                          const std::optional<AdapterStart>& start) {
  std::set<int32_t> chosen =
      chosen_by(lora, "also_train", lora.also_train, model, trainable, "parameter");
  if (start) chosen.merge(start->saved_among(trainable));
  std::set<std::string> layers;
  for (const int32_t index : chosen) {
    check_sharing_is_declared(lora, model, index);
    layers.insert(module_of(model.parameters[index].name));
  }
  return layers;
}

std::set<int32_t> choose_targets(const LoraSettings& lora, const Blueprint& model,
                                 const std::set<int32_t>& matrices, const char* kind,
                                 const std::set<int32_t>& stored) {
  if (!lora.section().has("targets")) return stored;
  const std::set<int32_t> targets = chosen_by(lora, "targets", lora.targets, model, matrices, kind);
  if (targets.empty())
    lora.refuse("targets",
                "got an empty list, expected \"all-linear\" or patterns such as \"*.q_proj\"");
  for (const int32_t index : stored) {
    if (targets.contains(index)) continue;
    lora.refuse("targets",
                "it leaves out {}, which model.{} adapts; add that layer, or remove this key",
                module_of(model.parameters[index].name), kAdapterKey);
  }
  return targets;
}

// Freezes the model's own parameters outside `whole_layers`, and leaves them out of exports.
void keep_only(const std::set<std::string>& whole_layers, Blueprint& model,
               std::vector<bool>& trains, AdaptedModules& modules) {
  for (int32_t index = 0; index < std::ssize(trains); ++index) {
    const std::string loaded = loaded_name_of(model.parameters[index]);
    const std::optional<std::string> layer =
        enclosing_layer(model.parameters[index].name, whole_layers);
    const bool is_saved = layer.has_value();
    if (layer == module_of(model.parameters[index].name)) modules.saved.insert(module_of(loaded));
    // PEFT copies each saved layer, so both of two tied layers must be saved.
    if (const std::optional<TiedWeight> tied = tied_to(model, index); tied && is_saved) {
      modules.saved.insert(module_of(tied->loaded_name));
      modules.tied[model.parameters[index].name] = kPeftPrefix + tied->loaded_name;
    }
    trains[index] = trains[index] && is_saved;
    model.export_as(index, is_saved ? std::optional(kPeftPrefix + loaded) : std::nullopt);
  }
}

void add_source(Blueprint& model, const char* name, const char* key, const char* path,
                const std::vector<int32_t>& factors) {
  model.add(rt_source{sizeof(rt_source), name, key, path, factors.data(),
                      static_cast<int32_t>(factors.size())});
}

}  // namespace

Lora add_adapters(const LoraSettings& lora, const PluginSection& section, Blueprint& model,
                  std::vector<bool>& trains) {
  std::optional<AdapterStart> start;
  if (const auto path = section.host_value<std::string>(kAdapterKey))
    start.emplace(*path, lora, section.settings, model);
  AdaptedModules modules;
  modules.rank = start ? start->stored.rank : lora.rank.value();
  modules.alpha = start ? start->stored.alpha : lora.alpha.value_or(modules.rank);
  modules.dropout = lora.dropout ? *lora.dropout : start.value().stored.dropout;

  std::set<int32_t> trainable, matrices;
  for (const rt_unit& unit : model.units)
    std::ranges::copy_if(parameters_of(unit), std::inserter(trainable, trainable.end()),
                         [&](int32_t index) { return trains[index]; });
  std::set<std::string> whole_layers = choose_whole_layers(lora, model, trainable, start);
  if (const auto head = model.properties.find("lora.head"); head != model.properties.end())
    modules.saved.insert(*whole_layers.insert(head->second).first);
  for (const int32_t index : trainable) {
    const rt_parameter& parameter = model.parameters[index];
    if (is_adaptable(parameter) && !model.is_state(index) &&
        !enclosing_layer(parameter.name, whole_layers))
      matrices.insert(index);
  }
  const std::set<int32_t> stored = start ? start->targets_among(matrices) : std::set<int32_t>();
  const std::set<int32_t> targets = choose_targets(
      lora, model, matrices,
      lora.also_train.empty() ? "matrix" : "matrix outside the layers of lora.also_train", stored);

  Adapters adapters;
  std::vector<int32_t> new_factors, stored_factors;
  for (const int32_t index : targets) {
    list_target(lora, model, index, modules);
    const std::string module = peft_module_of(model, index, targets);
    const Adapter& adapter =
        adapters[index] = {add_factor(model, index, /*is_down=*/true, modules.rank, module),
                           add_factor(model, index, /*is_down=*/false, modules.rank, module),
                           modules.alpha / static_cast<double>(modules.rank), modules.dropout};
    std::vector<int32_t>& factors = stored.contains(index) ? stored_factors : new_factors;
    factors.insert(factors.end(), {adapter.down, adapter.up});
    if (stored.contains(index))
      start->find_factors(index, peft_module_of(model, index, stored), adapter);
  }
  keep_only(whole_layers, model, trains, modules);
  trains.resize(model.parameters.size(), true);
  declare_adapter_files(section.settings, modules, model);
  if (!start) {
    add_source(model, kAdapterSource, "", nullptr, new_factors);
    return {adapters, {}};
  }
  if (!new_factors.empty()) add_source(model, "new adapters", "", nullptr, new_factors);
  add_source(model, kAdapterSource, kAdapterKey, start->stored.weights.c_str(), stored_factors);
  for (const int32_t index : start->saved_among(trainable)) model.move_to_last_source(index);
  return {adapters, start->stored_names(trainable)};
}

}  // namespace runtime
