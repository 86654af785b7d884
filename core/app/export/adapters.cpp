#include "export/adapters.h"

#include <nlohmann/json.hpp>

#include "model/lora_files.h"

namespace runtime {

void apply_adapter_notes(ExportContents& contents) try {
  using nlohmann::json;
  const auto stored = contents.files.extract(kAdapterNotes);
  if (stored.empty()) return;
  const json notes = json::parse(stored.mapped()), tied = notes.value("tied", json::object());
  for (StoredParameter& parameter : contents.parameters) {
    if (tied.contains(parameter.name)) parameter.export_names.push_back(tied.at(parameter.name));
  }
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
