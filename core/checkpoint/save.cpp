#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/format.h"

namespace runtime {
namespace {

namespace format = checkpoint_format;
using nlohmann::ordered_json;

std::string rank_file_name(size_t rank) {
  return fmt::format("rank-{:05}.safetensors", rank);
}

// Returns the checksum of the file's header, which holds those of the pieces.
std::string write_pieces(const fs::path& path, const std::vector<StateTensor>& state) {
  std::vector<SafetensorsWriter::Entry> entries;
  Tensors views;
  Metadata checksums;
  for (const auto& [role, parameter, flat] : state) {
    if (!parameter->is_first_copy) continue;
    for (const Piece& piece : parameter->pieces) {
      const std::string key =
          fmt::format("{}/{}@{}", role, parameter->name, fmt::join(piece.box.offset, ","));
      entries.push_back({key, flat.scalar_type(), piece.box.shape});
      checksums[key] = checksum(views.emplace_back(parameter->view(flat, piece)));
    }
  }
  SafetensorsWriter writer(path, entries, checksums);
  for (const at::Tensor& view : views) writer.write(view);
  writer.finish();
  return writer.header_hash();
}

ordered_json describe(const rt_parameter& parameter) {
  std::vector<std::string> names(parameter.export_names,
                                 parameter.export_names + parameter.export_name_count);
  if (names.empty()) names.emplace_back(parameter.name);
  if ((parameter.flags & RT_PARAMETER_PRIVATE) != 0) names.clear();
  return {{"name", parameter.name},
          {"shape", shape_of(parameter)},
          {"export_names", names},
          {"keeps_float32", (parameter.flags & RT_PARAMETER_FLOAT32) != 0}};
}

void write_manifest(const fs::path& folder, RunPoint point, const Blueprint& model,
                    const std::vector<std::string>& header_hashes) {
  ordered_json manifest{{"format", format::kVersion},
                        {"step", point.step},
                        {"data_position", point.data_position},
                        {"rank_files", ordered_json::object()},
                        {"model_files", ordered_json::object()}};
  for (size_t rank = 0; rank < header_hashes.size(); ++rank) {
    manifest["rank_files"][rank_file_name(rank)] = header_hashes[rank];
  }
  for (const auto& [name, contents] : model.files) {
    write_file(folder / name, contents);
    manifest["model_files"][name] = checksum(contents);
  }
  for (const rt_parameter& parameter : model.parameters) {
    manifest["parameters"].push_back(describe(parameter));
  }
  write_file(folder / format::kManifest, manifest.dump(1) + '\n');
}

}  // namespace

std::vector<StateTensor> weight_state(const Parameters& parameters) {
  std::vector<StateTensor> state;
  for (const Parameter& parameter : parameters) {
    state.push_back({kWeightRole, &parameter, parameter.master});
  }
  return state;
}

fs::path save_checkpoint(const fs::path& run_folder, RunPoint point, const Blueprint& model,
                         const std::vector<StateTensor>& state, Communicator& communicator) {
  const int rank = communicator.mesh().rank();
  fs::path folder =
      run_folder / format::kFolder / fmt::format("{}{}", format::kStepPrefix, point.step);
  const fs::path partial = folder.string() + ".partial";
  if (rank == 0) {
    fs::remove_all(partial);
    fs::create_directories(partial);
  }
  communicator.barrier();
  const std::vector<std::string> header_hashes =
      communicator.share(write_pieces(partial / rank_file_name(rank), state));
  if (rank == 0) {
    write_manifest(partial, point, model, header_hashes);
    publish(partial, folder);
  }
  return folder;
}

}  // namespace runtime
