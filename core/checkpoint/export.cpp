#include "checkpoint/export.h"

#include <ATen/ops/empty.h>
#include <spdlog/spdlog.h>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/format.h"
#include "device/dtype.h"

namespace runtime {
namespace {

fs::path choose_checkpoint(const fs::path& source) {
  if (fs::exists(source / checkpoint_format::kManifest)) return source;
  const std::vector<fs::path> found = find_checkpoints(source);
  if (found.empty()) {
    refuse("{}: {}; expected the run.dir of a run that saved, or one of its checkpoints",
           source.string(), fs::exists(source) ? "it holds no checkpoint" : "it does not exist");
  }
  return found.back();
}

}  // namespace

void export_weights(const fs::path& source, const fs::path& folder, const std::string& dtype) {
  Checkpoint checkpoint(choose_checkpoint(source));
  const auto type_of = [&](const Checkpoint::StoredParameter& parameter) {
    return parameter.keeps_float32 ? at::kFloat : from_config(dtype);
  };
  std::vector<SafetensorsWriter::Entry> entries;
  for (const auto& parameter : checkpoint.parameters()) {
    for (const std::string& name : parameter.export_names) {
      entries.push_back({name, type_of(parameter), parameter.shape});
    }
  }

  fs::create_directories(folder);
  const fs::path partial = folder / "model.safetensors.partial";
  SafetensorsWriter writer(partial, entries, {{"format", "pt"}});
  for (const auto& parameter : checkpoint.parameters()) {
    if (parameter.export_names.empty()) continue;
    const at::Tensor whole = at::empty(parameter.shape, type_of(parameter));
    checkpoint.read(kWeightRole, parameter.name, Box::whole(parameter.shape), whole);
    for (size_t i = 0; i < parameter.export_names.size(); ++i) writer.write(whole);
  }
  writer.finish();
  for (const auto& [name, contents] : checkpoint.model_files()) write_file(folder / name, contents);
  publish(partial, folder / "model.safetensors");
  spdlog::info("exported step {} to {} in {}", checkpoint.point().step, folder.string(), dtype);
}

}  // namespace runtime
