#include "checkpoint/manifest.h"

#include <nlohmann/json.hpp>

#include "base/checksum.h"
#include "base/escape.h"
#include "formats/bounds.h"
#include "remote/files.h"

namespace runtime {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(UpdateCounters, updates, skipped_in_a_row, loss_scale,
                                   steps_at_loss_scale)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoredParameter, name, shape, export_names, keeps_float32,
                                   source)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoredSource, key, path, hash, config_hash, is_exported)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoredDerivedFile, key, hash)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataSplit, size, held_out)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Lane, shard, start, first_sample)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataCursor, samples, epoch, window, offset, shards_begun, lanes,
                                   layout)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoredData, size, is_streamed, split, contents, cursor)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PiecePlace, file, offset, shape)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PieceIndex, layouts, tensors)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, step, data_position, total_steps, dataset_size,
                                   counters, weights_only, run_dir, settings, rank_files,
                                   model_files, parameters, sources, weights_stem, skipped_samples)

namespace {

using nlohmann::json;

constexpr int kFormat = 1;
constexpr size_t kMaxBytes = 1 << 28;
constexpr uint64_t kMaxCount = uint64_t{1} << 60;

// The checksum comes first in the file, and covers the file's bytes with zeros in its place.
constexpr std::string_view kOpening = "{\n \"checksum\": \"", kNoChecksum = "0000000000000000";

std::string own_checksum(std::string text) {
  return checksum(text.replace(kOpening.size(), kNoChecksum.size(), kNoChecksum));
}

// A manifest is untrusted input, and its names are used to read and write files.
template <typename Entry = std::string>
void check_names(const fs::path& path, const std::map<std::string, Entry>& files) {
  for (const auto& [name, entry] : files) {
    if (fs::path(name).has_parent_path() || name.starts_with('.') ||
        name.find('\0') != std::string::npos) {
      refuse("{}: the file \"{}\" is not in its folder", path.string(), name);
    }
  }
}

// Every number in a manifest is a count, except for the loss scale.
void check_counts(const fs::path& path, const json& value, const std::string& key) {
  if (value.is_number() && key != "loss_scale" &&
      (!value.is_number_unsigned() || value.get<uint64_t>() > kMaxCount)) {
    refuse_damaged("{}: damaged: its {} has {}, expected a count", path.string(), key,
                   value.dump());
  }
  if (!value.is_structured()) return;
  for (auto item = value.begin(); item != value.end(); ++item)
    check_counts(path, *item, value.is_object() ? item.key() : key);
}

void read_export_form(const fs::path& path, const json& entry, StoredParameter& parameter) {
  const auto read = [&](const char* key, bool fits) {
    if (entry.value(key, false) && !fits)
      refuse_damaged("{}: damaged: {} has {}, which its shape {} does not allow", path.string(),
                     parameter.name, key, parameter.shape);
    return entry.value(key, false);
  };
  const Shape& shape = parameter.shape;
  parameter.is_unstacked =
      read("is_unstacked", can_unstack(shape, std::ssize(parameter.export_names)));
  parameter.is_transposed =
      read("is_transposed", shape.size() == 2 || (shape.size() == 3 && !parameter.is_unstacked));
  parameter.is_scalar = read("is_scalar", shape == Shape{1});
}

void check_pieces(const fs::path& path, const Manifest& manifest) {
  const auto& [layouts, tensors] = manifest.pieces;
  for (const auto& [name, layout] : tensors) {
    if (layout >= layouts.size())
      refuse_damaged("{}: damaged: {} has no layout of pieces", path.string(), name);
  }
  for (const std::vector<PiecePlace>& layout : layouts) {
    for (const PiecePlace& place : layout) {
      check_tensor_shape("a piece", place.shape, path);
      if (place.file >= std::ssize(manifest.rank_files))
        refuse_damaged("{}: damaged: a piece is in a file that it does not list", path.string());
    }
  }
}

}  // namespace

PieceIndex PieceIndex::of(const std::map<std::string, std::vector<PiecePlace>>& places) {
  PieceIndex index;
  std::map<std::vector<PiecePlace>, size_t> numbers;
  for (const auto& [name, layout] : places) {
    const auto [found, is_new] = numbers.try_emplace(layout, numbers.size());
    if (is_new) index.layouts.push_back(layout);
    index.tensors[name] = found->second;
  }
  return index;
}

std::span<const PiecePlace> PieceIndex::places_of(const std::string& tensor) const {
  const auto found = tensors.find(tensor);
  return found != tensors.end() ? layouts[found->second] : std::span<const PiecePlace>();
}

std::vector<StoredParameter> stored_parameters(const Blueprint& model) {
  std::vector<StoredParameter> stored;
  for (const rt_parameter& parameter : model.parameters) {
    std::vector<std::string> names(parameter.export_names,
                                   parameter.export_names + parameter.export_name_count);
    if (names.empty()) names.emplace_back(parameter.name);
    if ((parameter.flags & RT_PARAMETER_PRIVATE) != 0) names.clear();
    stored.push_back({parameter.name, shape_of(parameter), names,
                      (parameter.flags & RT_PARAMETER_FLOAT32) != 0, /*source=*/"",
                      is_transposed(parameter), (parameter.flags & RT_PARAMETER_SCALAR) != 0,
                      is_unstacked(parameter) && !names.empty()});
  }
  return stored;
}

void write_manifest(const fs::path& folder, const Manifest& manifest) {
  json contents = manifest;
  contents["checksum"] = kNoChecksum;  // This key sorts first.
  contents["format"] = kFormat;
  contents["run_dir"] = to_utf8(manifest.run_dir);
  contents["version"] = RUNTIME_VERSION;
  contents["contents"] = manifest.contents;
  contents["run_id"] = manifest.run_id;
  contents["data"] = manifest.data;
  contents["pieces"] = manifest.pieces;
  contents["is_timed"] = manifest.is_timed;
  for (const auto& [name, file] : manifest.derived_files)
    contents["derived_files"][name] = StoredDerivedFile{to_utf8(file.key), file.hash};
  for (size_t i = 0; i < manifest.parameters.size(); ++i) {
    if (manifest.parameters[i].is_transposed) contents["parameters"][i]["is_transposed"] = true;
    if (manifest.parameters[i].is_scalar) contents["parameters"][i]["is_scalar"] = true;
    if (manifest.parameters[i].is_unstacked) contents["parameters"][i]["is_unstacked"] = true;
  }

  std::string text = contents.dump(1, ' ', false, json::error_handler_t::replace) + '\n';
  text.replace(kOpening.size(), kNoChecksum.size(), own_checksum(text));
  remote::write_file(folder / kManifestFile, text);
}

Manifest read_manifest(const fs::path& folder) {
  const fs::path path = folder / kManifestFile;
  if (!remote::is_file(path)) refuse_damaged("{}: damaged: it is missing", path.string());
  const std::string text = remote::read_file(path, kMaxBytes);
  check_nesting(text, path);
  try {
    const json contents = json::parse(text);
    // Check the format first, since a later one may compute the checksum differently.
    check_counts(path, contents.at("format"), "format");
    if (const int64_t format = contents.at("format"); format > kFormat) {
      refuse("{}: got format {}, but this runtime reads format {}; use a newer runtime",
             path.string(), format, kFormat);
    }
    if (!text.starts_with(kOpening) || contents.at("checksum") != own_checksum(text)) {
      refuse_damaged("{}: damaged or edited: it does not match its checksum", path.string());
    }
    check_counts(path, contents, "");
    auto manifest = contents.get<Manifest>();
    manifest.run_dir = from_utf8(manifest.run_dir);
    manifest.version = contents.value("version", manifest.version);
    manifest.contents = contents.value("contents", manifest.contents);
    manifest.run_id = contents.value("run_id", manifest.run_id);
    // Release 0.1 trained on one dataset, and read it by index.
    manifest.data["data"] = {.size = manifest.dataset_size, .cursor = {manifest.data_position}};
    manifest.data = contents.value("data", manifest.data);
    manifest.pieces = contents.value("pieces", manifest.pieces);
    check_pieces(path, manifest);
    manifest.is_timed = contents.value("is_timed", manifest.is_timed);
    manifest.derived_files = contents.value("derived_files", manifest.derived_files);
    for (auto& [name, file] : manifest.derived_files) file.key = from_utf8(file.key);
    for (size_t i = 0; i < manifest.parameters.size(); ++i) {
      StoredParameter& parameter = manifest.parameters[i];
      check_tensor_name(parameter.name, path);
      check_tensor_shape(parameter.name, parameter.shape, path);
      read_export_form(path, contents.at("parameters").at(i), parameter);
    }
    if (manifest.run_id.find_first_not_of("0123456789abcdef") != std::string::npos)
      refuse_damaged("{}: damaged: its run_id is not hexadecimal", path.string());
    check_names(path, manifest.rank_files);
    check_names(path, manifest.model_files);
    check_names(path, manifest.derived_files);
    check_names(path, {{manifest.weights_stem, ""}});
    return manifest;
  } catch (const json::exception& error) {
    refuse_damaged("{}: damaged: {:.300}", path.string(), error.what());
  }
}

}  // namespace runtime
