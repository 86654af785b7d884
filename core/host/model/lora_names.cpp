#include "model/lora_names.h"

#include <algorithm>

#include "base/text.h"
#include "model/lora_files.h"

namespace runtime {
namespace {

// A pattern may name a parameter or its layer.
bool names(const std::string& pattern, const std::string& parameter) {
  return matches(pattern, parameter) || matches(pattern, module_of(parameter));
}

// A pattern may also name a layer that is tied to the parameter, or fused into it.
bool is_own_name(const std::string& pattern, const Blueprint& model, int32_t index) {
  const std::string name = model.parameters[index].name;
  const std::optional<TiedWeight> tied = tied_to(model, index);
  if (names(pattern, name) || (tied && names(pattern, tied->name))) return true;
  const auto parts = model.properties.find("lora.parts." + name);
  return parts != model.properties.end() &&
         std::ranges::any_of(split(parts->second, ' '),
                             [&](const std::string& part) { return matches(pattern, part); });
}

bool is_published_name(std::string pattern, const Blueprint& model, int32_t index) {
  if (pattern.starts_with(kPeftPrefix)) pattern.erase(0, std::strlen(kPeftPrefix));
  for (const std::string_view suffix : {kDownSuffix, kUpSuffix}) {
    if (pattern.ends_with(suffix)) pattern.resize(pattern.size() - suffix.size());
  }
  return is_own_name("*." + pattern, model, index) ||
         std::ranges::any_of(known_names(model, index), [&](const std::string& name) {
           return names(pattern, name) || names("*." + pattern, name);
         });
}

// A model declares matrices, and not what it does with them. Embeddings and output heads have a
// vocabulary, and other tables are known by their names.
bool is_linear_layer(const Blueprint& model, int32_t index) {
  const rt_parameter& matrix = model.parameters[index];
  const auto is_vocabulary = [](const rt_segment& segment) {
    return segment.name == std::string_view("vocab");
  };
  const auto is_it = [module = module_of(matrix.name)](const char* pattern) {
    return matches(pattern, module.substr(module.rfind('.') + 1));
  };
  return is_module_weight(model, index) &&
         std::ranges::none_of(std::span(matrix.segments, matrix.segment_count), is_vocabulary) &&
         std::ranges::none_of(std::array{"*embedding*", "embed_*", "*_embed", "wpe", "lm_head"},
                              is_it);
}

}  // namespace

std::string module_of(std::string_view parameter_name) {
  return std::string(parameter_name.substr(0, parameter_name.rfind('.')));
}

std::string loaded_name_of(const rt_parameter& parameter) {
  return parameter.loaded_name != nullptr  ? parameter.loaded_name
         : parameter.export_name_count > 0 ? parameter.export_names[0]
                                           : parameter.name;
}

std::set<std::string> known_names(const Blueprint& model, int32_t parameter) {
  const rt_parameter& declared = model.as_published(parameter);
  std::set<std::string> all{declared.name, loaded_name_of(declared)};
  if (declared.export_name_count == 1) all.insert(declared.export_names[0]);
  if (const std::optional<TiedWeight> tied = tied_to(model, parameter))
    all.insert({tied->name, tied->loaded_name});
  return all;
}

bool ends_with_module(const std::string& name, const std::string& ending) {
  return name == ending || name.ends_with('.' + ending);
}

bool is_module_weight(const Blueprint& model, int32_t parameter) {
  const rt_parameter& weight = model.parameters[parameter];
  return !has_experts(weight) &&
         !model.properties.contains(fmt::format("lora.bare.{}", weight.name));
}

std::set<int32_t> named_by(const std::string& pattern, const Blueprint& model,
                           const std::set<int32_t>& candidates) {
  std::set<int32_t> chosen;
  const auto add = [&](const auto& is_named) {
    std::ranges::copy_if(candidates, std::inserter(chosen, chosen.end()), is_named);
  };
  add([&](int32_t index) {
    return pattern == "all-linear" ? is_linear_layer(model, index)
                                   : is_own_name(pattern, model, index);
  });
  // A pattern that matches whole names means only those.
  if (chosen.empty()) add([&](int32_t index) { return is_published_name(pattern, model, index); });
  return chosen;
}

}  // namespace runtime
