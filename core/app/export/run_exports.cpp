#include "export/run_exports.h"

#include <spdlog/spdlog.h>

#include "checkpoint/best.h"
#include "checkpoint/folders.h"
#include "export/export.h"
#include "export/folder.h"

namespace runtime {
namespace {

std::map<fs::path, ExportOptions> exports_of(const Experiment& experiment) {
  if (!experiment.checkpoint.exports) return {};
  const auto& dtype = experiment.checkpoint.export_dtype;
  std::map<fs::path, ExportOptions> exports{{experiment.run.dir / "export", {dtype}}};
  if (experiment.ema.decay) exports[experiment.run.dir / "export-ema"] = {dtype, /*ema=*/true};
  if (experiment.seeks_best())
    exports[experiment.run.dir / "export-best"] = {.dtype = dtype, .best = true};
  return exports;
}

void export_from(const Experiment& experiment, const fs::path& last, const fs::path& folder,
                 ExportOptions options) {
  const bool is_best = std::exchange(options.best, false);
  export_weights(is_best ? best_checkpoint(checkpoints_of(experiment)) : last, folder, options);
}

void check_holds_no_base(const Experiment& experiment, const Model& model, const fs::path& folder) {
  const Blueprint& declared = model.blueprint();
  for (int32_t index = 0; index < std::ssize(declared.parameters); ++index) {
    const WeightSource& source = declared.source_of(index);
    if (!model.is_referenced(index) || !holds_weights(folder, source.path.value())) continue;
    experiment.checkpoint.refuse(
        "export", "it would replace {}, which holds this run's frozen {}; choose another run.dir",
        folder.string(), source.name);
  }
}

// Unrecorded files still count as an export if the run's newest checkpoint gives the same bytes.
bool exports_again(const Experiment& experiment, const fs::path& folder,
                   const ExportOptions& options) {
  const auto saved = checkpoints_of(experiment);
  try {
    if (!saved.empty()) export_from(experiment, saved.back(), folder, options);
    return !saved.empty();
  } catch (const Error& error) {
    if (error.exit_status() != RT_BAD_INPUT) throw;
    spdlog::debug("{}", error.what());
    return false;
  }
}

}  // namespace

void check_run_exports(const Experiment& experiment, const Model& model) {
  ExportListing files{{model.blueprint().weights_stem() + ".safetensors", std::nullopt}};
  if (experiment.lora.is_enabled) files[kPipelineAdapters];
  for (const auto& [name, text] : model.blueprint().files) files[name];
  for (const auto& [folder, options] : exports_of(experiment)) {
    if (fs::exists(folder) && !fs::is_directory(folder))
      experiment.checkpoint.refuse("export", "{} is not a folder; move it away", folder.string());
    check_holds_no_base(experiment, model, folder);
    const auto foreign = foreign_files(folder, files, /*counts_unknown=*/true);
    if (foreign.empty() || exports_again(experiment, folder, options)) continue;
    experiment.checkpoint.refuse(
        "export",
        "{} has files that no export wrote, or that have changed since: {}. Move them away, or "
        "set this to false and afterwards use `runtime export`, which has --overwrite",
        folder.string(), fmt::join(foreign, ", "));
  }
}

void write_run_exports(const Experiment& experiment, const fs::path& checkpoint) {
  for (const auto& [folder, options] : exports_of(experiment))
    export_from(experiment, checkpoint, folder, options);
}

}  // namespace runtime
