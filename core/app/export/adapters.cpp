#include "export/adapters.h"

#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>

#include "model/lora_files.h"

namespace runtime {
namespace {

// PEFT holds the experts' lora_A as [experts * rank, in], and their lora_B as [out, rank *
// experts].
void join_experts(ExportContents& contents) {
  std::map<std::string, StoredParameter> stacks;
  for (StoredParameter& factor : contents.parameters) {
    const bool is_down = factor.name.ends_with(".lora_A.weight");
    if (factor.shape.size() != 3 || (!is_down && !factor.name.ends_with(".lora_B.weight")))
      continue;
    const Shape& stack = (stacks[factor.name] = factor).shape;
    factor.shape =
        is_down ? Shape{stack[0] * stack[1], stack[2]} : Shape{stack[1], stack[2] * stack[0]};
  }
  if (!stacks.empty())
    spdlog::warn(
        "PEFT 0.18 and older misread the adapters of experts; for those, export with --merge");
  contents.read = [stacks, read = contents.read](const StoredParameter& factor,
                                                 c10::ScalarType type) {
    if (!stacks.contains(factor.name)) return read(factor, type);
    const at::Tensor stack = read(stacks.at(factor.name), type);
    return (factor.name.ends_with(".lora_A.weight") ? stack : stack.permute({1, 2, 0}).contiguous())
        .view(factor.shape);
  };
}

}  // namespace

void apply_adapter_notes(ExportContents& contents) try {
  using nlohmann::json;
  const auto stored = contents.files.extract(kAdapterNotes);
  if (stored.empty()) return;
  const json notes = json::parse(stored.mapped()), tied = notes.value("tied", json::object());
  for (StoredParameter& parameter : contents.parameters) {
    if (tied.contains(parameter.name)) parameter.export_names.push_back(tied.at(parameter.name));
  }
  if (notes.value("joins_experts", false)) join_experts(contents);
  if (!notes.contains("component")) return;

  // diffusers reads the rank and alpha from the file's metadata, and otherwise uses a scale of 1.
  const std::string prefix = notes.at("component").get<std::string>() + ".";
  const json config = json::parse(contents.files[kAdapterConfig]);
  json metadata{{prefix + "rank_pattern", json::object()}};  // diffusers requires this key.
  for (const char* key : {"r", "lora_alpha", "lora_dropout", "target_modules"})
    metadata[prefix + key] = config.at(key);
  contents.copy =
      RenamedCopy{kPipelineAdapters, kPeftPrefix, prefix,
                  Metadata{{"format", "pt"}, {"lora_adapter_metadata", metadata.dump()}}};
} catch (const nlohmann::json::exception& error) {
  refuse_damaged("the checkpoint's {} is damaged: {:.300}", kAdapterNotes, error.what());
}

}  // namespace runtime
