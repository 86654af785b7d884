#include "model/lora.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "model/lora_files.h"

namespace runtime {
namespace {

constexpr std::string_view kWeight = ".weight";

std::string module_of(std::string_view parameter_name) {
  return std::string(parameter_name.substr(0, parameter_name.rfind('.')));
}

std::string loaded_name_of(const rt_parameter& parameter) {
  return parameter.loaded_name != nullptr  ? parameter.loaded_name
         : parameter.export_name_count > 0 ? parameter.export_names[0]
                                           : parameter.name;
}

// A pattern may name a parameter or its layer.
bool names(const std::string& pattern, const std::string& parameter) {
  return matches(pattern, parameter) || matches(pattern, module_of(parameter));
}

// A pattern may also name a layer that is tied to the parameter, or fused into it.
bool names(const std::string& pattern, const Blueprint& model, int32_t index) {
  const std::string name = model.parameters[index].name;
  const std::optional<TiedWeight> tied = tied_to(model, index);
  if (names(pattern, name) || (tied && names(pattern, tied->name))) return true;
  const auto parts = model.properties.find("lora.parts." + name);
  return parts != model.properties.end() &&
         std::ranges::any_of(split(parts->second, ' '),
                             [&](const std::string& part) { return matches(pattern, part); });
}

std::set<int32_t> chosen_by(const LoraSettings& lora, const char* key, const Patterns& patterns,
                            const Blueprint& model, const std::set<int32_t>& candidates,
                            const char* kind) {
  std::set<int32_t> chosen;
  for (const std::string& pattern : patterns) {
    bool has_match = false;
    for (const int32_t index : candidates) {
      if (!names(pattern, model, index)) continue;
      chosen.insert(index);
      has_match = true;
    }
    if (has_match) continue;
    lora.refuse(
        key,
        "\"{}\" matches no {} that would train; a pattern must match a whole name, as in \"{}{}\"",
        pattern, kind, pattern.starts_with("*.") ? "*" : "*.",
        pattern.substr(pattern.rfind('.') + 1));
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
  const char* suffix = is_down ? ".lora_A.weight" : ".lora_B.weight";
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

void list_target(const LoraSettings& lora, const Blueprint& model, const rt_parameter& weight,
                 AdaptedModules& modules) {
  if (!has_experts(weight) &&
      !model.properties.contains(fmt::format("lora.bare.{}", weight.name))) {
    modules.targets.insert(module_of(loaded_name_of(weight)));
    modules.has_transposed_target |= is_transposed(weight);
    return;
  }
  if (lora.dropout != 0)
    lora.refuse("dropout",
                "got {}, but PEFT has no dropout for the adapter of {}; set it to 0, or "
                "remove that weight from lora.targets",
                lora.dropout, weight.name);
  modules.target_parameters.insert(loaded_name_of(weight));
}

}  // namespace

Adapters add_adapters(const LoraSettings& lora, const Section& settings, Blueprint& model,
                      std::vector<bool>& trains) {
  const auto count = static_cast<int32_t>(model.parameters.size());
  std::set<int32_t> trainable, matrices;
  for (const rt_unit& unit : model.units)
    std::ranges::copy_if(parameters_of(unit), std::inserter(trainable, trainable.end()),
                         [&](int32_t index) { return trains[index]; });
  // PEFT saves whole layers.
  std::set<std::string> whole_layers;
  for (const int32_t index :
       chosen_by(lora, "also_train", lora.also_train, model, trainable, "parameter")) {
    check_sharing_is_declared(lora, model, index);
    whole_layers.insert(module_of(model.parameters[index].name));
  }
  for (const int32_t index : trainable) {
    const rt_parameter& parameter = model.parameters[index];
    if (is_adaptable(parameter) && !model.is_state(index) &&
        !enclosing_layer(parameter.name, whole_layers))
      matrices.insert(index);
  }
  const std::set<int32_t> targets =
      chosen_by(lora, "targets", lora.targets, model, matrices,
                whole_layers.empty() ? "matrix" : "matrix outside the layers of lora.also_train");
  if (targets.empty())
    lora.refuse("targets", "got an empty list, expected patterns such as \"*.q_proj\"");

  AdaptedModules modules;
  Adapters adapters;
  std::vector<int32_t> factors;
  for (const int32_t index : targets) {
    list_target(lora, model, model.parameters[index], modules);
    const std::string module = peft_module_of(model, index, targets);
    adapters[index] = {add_factor(model, index, /*is_down=*/true, lora.rank, module),
                       add_factor(model, index, /*is_down=*/false, lora.rank, module),
                       lora.alpha / static_cast<double>(lora.rank), lora.dropout};
    factors.insert(factors.end(), {adapters[index].down, adapters[index].up});
  }
  model.add(rt_source{sizeof(rt_source), "lora", "", nullptr, factors.data(),
                      static_cast<int32_t>(factors.size())});

  for (int32_t index = 0; index < count; ++index) {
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
  trains.resize(model.parameters.size(), true);
  declare_adapter_files(lora, settings, modules, model);
  return adapters;
}

}  // namespace runtime
