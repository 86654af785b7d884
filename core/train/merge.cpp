#include "train/merge.h"

#include "checkpoint/export_files.h"
#include "hub/hub.h"
#include "model/weights.h"
#include "train/changes.h"
#include "train/sources.h"
#include "train/starting_files.h"

namespace runtime {

void export_merged(const fs::path& source, const std::vector<std::string>& overrides,
                   const fs::path& folder, const ExportOptions& options) {
  Checkpoint checkpoint(choose_checkpoint(source));
  if (options.averages) checkpoint.use_averages();
  const Manifest& manifest = checkpoint.manifest();
  const fs::path run = fs::exists(source / "config.toml") ? source : fs::path(manifest.run_dir);
  Experiment experiment(run / "config.toml", "none", overrides);
  if (experiment.lora_if_any() == nullptr)
    refuse("{}: it has no adapters; leave out --merge", source.string());
  resolve_hub_names(experiment.model.settings, HubFiles::kAll);
  check_source(experiment.model.settings);
  const Model adapted(experiment.model, experiment.lora_if_any()), plain(experiment.model, nullptr);
  const StoredSources sources = hash_sources(adapted, {});
  check_fits(checkpoint, adapted, sources);
  // An edited config.toml or an override must not change what the adapters add.
  std::vector<Change> changes = changed_frozen_configs(manifest, sources);
  for (const auto& [key, before, after] : differences(manifest.settings, experiment.settings())) {
    if (key == "lora.alpha") changes.push_back(changed_value(key, before, after));
  }
  check_allowed(changes, experiment, checkpoint.folder());

  const std::map<std::string, Shape> held = checkpoint.weight_shapes();
  const auto read_published = published_reader(plain);
  const auto read = [&](int32_t index) {
    const rt_parameter& declared = adapted.blueprint().parameters[index];
    return held.contains(declared.name)
               ? checkpoint.read_whole(kWeightRole, {declared.name, shape_of(declared)}, at::kFloat)
               : read_published(index).to(at::kFloat);
  };
  ExportContents contents{stored_parameters(plain.blueprint()), plain.blueprint().weights_stem(),
                          plain.blueprint().files};
  contents.read = [&](const StoredParameter& parameter, c10::ScalarType type) {
    const auto index = static_cast<int32_t>(&parameter - contents.parameters.data());
    const Adapter* adapter = adapted.adapter_of(index);
    if (adapter == nullptr) return read(index).to(type);
    return read(index).addmm(read(adapter->up), read(adapter->down), 1, adapter->scale).to(type);
  };
  write_export(checkpoint, sources, contents, folder, options);
}

}  // namespace runtime
