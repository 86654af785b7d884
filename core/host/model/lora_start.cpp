#include "model/lora_start.h"

#include <algorithm>

#include "formats/archive.h"
#include "formats/weight_files.h"
#include "model/lora_files.h"
#include "model/lora_names.h"

namespace runtime {
namespace {

StoredAdapter open_adapter(const fs::path& path, const Section& settings) {
  try {
    return StoredAdapter(path);
  } catch (const Error& error) {
    if (error.exit_status() != RT_BAD_INPUT) throw;
    settings.refuse(kAdapterKey, "{}", error.what());
  }
}

// Returns the `parameters` of which some name passes the test.
std::set<int32_t> with_name(const Blueprint& model, const std::set<int32_t>& parameters,
                            const std::function<bool(int32_t, const std::string&)>& is_meant) {
  std::set<int32_t> chosen;
  for (const int32_t index : parameters) {
    if (std::ranges::any_of(known_names(model, index), std::bind_front(is_meant, index)))
      chosen.insert(index);
  }
  return chosen;
}

// PEFT also adapts layers that never run, such as the last of LLaVA's vision encoder. Their second
// factor stays zero.
bool has_no_effect(const StoredAdapter& adapter, std::string name) {
  if (name.ends_with(kDownSuffix))
    name.replace(name.size() - kDownSuffix.size(), kDownSuffix.size(), kUpSuffix);
  const auto up = adapter.tensors.find(name);
  return name.ends_with(kUpSuffix) && up != adapter.tensors.end() &&
         !Archive(adapter.weights).read(up->second).any().item<bool>();
}

}  // namespace

AdapterStart::AdapterStart(const fs::path& path, const LoraSettings& lora, const Section& settings,
                           const Blueprint& model)
    : stored(open_adapter(path, settings)), settings_(settings), model_(model) {
  const auto expect = [&](const char* key, auto given, auto own) {
    if (!given || *given == own) return;
    lora.refuse(key, "got {}, but the adapter in model.{} has {}; set it to that, or remove it",
                *given, kAdapterKey, own);
  };
  expect("rank", lora.rank, stored.rank);
  expect("alpha", lora.alpha, stored.alpha);
}

std::set<int32_t> AdapterStart::saved_among(const std::set<int32_t>& parameters) const {
  return with_name(model_, parameters, [&](int32_t /*index*/, const std::string& name) {
    if (!stored.tensors.empty()) return stored.saved.contains(module_of(name));
    return std::ranges::any_of(
        stored.saved, [&](const std::string& layer) { return name.starts_with(layer + '.'); });
  });
}

std::set<int32_t> AdapterStart::targets_among(const std::set<int32_t>& matrices) const {
  std::set<int32_t> targets =
      with_name(model_, matrices, [&](int32_t index, const std::string& name) {
        if (!is_module_weight(model_, index))
          return std::ranges::any_of(stored.target_parameters,
                                     std::bind_front(ends_with_module, name));
        // Only a config's list has bare names.
        return stored.targets.contains(module_of(name)) ||
               (stored.tensors.empty() && !is_checkpoint(stored.weights) &&
                std::ranges::any_of(stored.targets,
                                    std::bind_front(ends_with_module, module_of(name))));
      });
  if (!targets.empty()) return targets;
  settings_.refuse(kAdapterKey,
                   "{} adapts no layer that this model trains: it has names such as {}. Expected "
                   "an adapter of this model, with PEFT's or diffusers' names",
                   stored.weights.string(),
                   *(stored.targets.empty() ? stored.target_parameters : stored.targets).begin());
}

void AdapterStart::find(int32_t parameter, const std::string& name) {
  const auto tensor = stored.tensors.find(name);
  if (tensor != stored.tensors.end() && found_.insert(name).second)
    names_[parameter].push_back(tensor->second);
}

void AdapterStart::find_factors(int32_t target, const std::string& module, const Adapter& adapter) {
  std::set<std::string> modules{module};
  if (is_module_weight(model_, target)) {
    for (const std::string& name : known_names(model_, target)) modules.insert(module_of(name));
  }
  for (const std::string& name : modules) {
    find(adapter.down, name + std::string(kDownSuffix));
    find(adapter.up, name + std::string(kUpSuffix));
  }
}

std::map<int32_t, std::vector<std::string>> AdapterStart::stored_names(
    const std::set<int32_t>& parameters) {
  for (const int32_t index : saved_among(parameters)) {
    for (const std::string& name : known_names(model_, index)) find(index, name);
    if (!tied_to(model_, index) || stored.tensors.empty() || names_[index].size() > 1) continue;
    settings_.refuse(kAdapterKey,
                     "{} trained {} apart from the layer that the model ties it to; merge the "
                     "adapter with PEFT, and start from that model",
                     stored.weights.string(), fmt::join(names_[index], ""));
  }
  for (const auto& [name, own_name] : stored.tensors) {
    if (found_.contains(name) || has_no_effect(stored, name)) continue;
    settings_.refuse(kAdapterKey,
                     "{} holds {}, which belongs to no layer that this run trains; expected an "
                     "adapter of this model, none of whose layers is frozen",
                     stored.weights.string(), own_name);
  }
  return names_;
}

}  // namespace runtime
