#include "export/merge.h"

#include "bindings/host_table.h"
#include "checkpoint/weights.h"
#include "export/files.h"
#include "hf/resolve.h"
#include "run/changes.h"
#include "run/derived_files.h"
#include "run/sources.h"
#include "startup/starting_files.h"

namespace runtime {

void export_merged(const fs::path& source, const std::vector<std::string>& overrides,
                   const fs::path& folder, const ExportOptions& options) {
  Checkpoint checkpoint(choose_checkpoint(source, options));
  if (options.ema) checkpoint.use_ema();
  const Manifest& manifest = checkpoint.manifest();
  const fs::path run = fs::exists(source / "config.toml") ? source : fs::path(manifest.run_dir);
  if (!fs::exists(run / "config.toml")) {
    refuse("--merge needs the run's {}, which does not exist; repeat the run's command to write it",
           (run / "config.toml").string());
  }
  Experiment experiment(read_config(run / "config.toml", "none", overrides), host_table());
  if (!experiment.lora.is_enabled)
    refuse("{}: it has no adapters; remove --merge", source.string());
  remote::configure(experiment.remote);
  // The checkpoint has replaced the adapter that the run started from.
  if (experiment.model.host_value<std::string>(kAdapterKey))
    experiment.model.settings.replace(kAdapterKey, {checkpoint.folder().string()});
  resolve_hub_names(experiment.model.settings, HubFiles::kAll);
  check_source(experiment.model.settings);
  const Deriver deriver = deriver_for(checkpoint.folder());
  const Model adapted(experiment.model, &experiment.lora, deriver),
      plain(experiment.model, nullptr, deriver);
  const StoredSources sources = hash_sources(adapted, {});
  check_fits(checkpoint, adapted, sources);
  // An edited config.toml or an override must not change what the adapters add.
  std::vector<Change> changes = changed_frozen_configs(manifest, sources);
  for (const auto& [key, before, after] : differences(manifest.settings, experiment.settings())) {
    if (key == "lora.alpha") changes.push_back(changed_value(key, before, after));
  }
  check_allowed(changes, experiment.checkpoint.allow_changes, checkpoint.folder());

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
    const at::Tensor weight = read(index), up = read(adapter->up), down = read(adapter->down);
    return (weight.dim() == 3 ? weight.baddbmm(up, down, 1, adapter->scale)
                              : weight.addmm(up, down, 1, adapter->scale))
        .to(type);
  };
  write_export(checkpoint, sources, contents, folder, options);
}

}  // namespace runtime
