#include <charconv>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/format.h"

namespace runtime {
namespace {

namespace format = checkpoint_format;
using nlohmann::json;

constexpr size_t kMaxTextBytes = 1 << 28;

std::optional<int64_t> parse_integer(std::string_view text) {
  int64_t value = 0;
  const auto [end, problem] = std::from_chars(text.begin(), text.end(), value);
  return problem == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

// A manifest may come from anywhere, and its names are used to read and to write files.
std::string plain_name(const fs::path& manifest, const std::string& name) {
  if (fs::path(name).has_parent_path() || name.starts_with('.')) {
    refuse("{}: the file \"{}\" is not in its folder", manifest.string(), name);
  }
  return name;
}

}  // namespace

std::vector<fs::path> find_checkpoints(const fs::path& run_folder) {
  std::map<int64_t, fs::path> by_step;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(run_folder / format::kFolder, absent)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(format::kStepPrefix)) continue;
    if (const auto step = parse_integer(name.substr(std::strlen(format::kStepPrefix)))) {
      by_step[*step] = entry.path();
    }
  }
  std::vector<fs::path> folders;
  folders.reserve(by_step.size());
  for (const auto& [step, folder] : by_step) folders.push_back(folder);
  return folders;
}

Checkpoint::Checkpoint(const fs::path& folder) : folder_(folder) {
  const fs::path path = folder / format::kManifest;
  try {
    const json manifest = json::parse(read_file(path, kMaxTextBytes));
    if (manifest.at("format") != format::kVersion) {
      refuse("{}: got format {}, but this runtime reads format {}; use a newer runtime",
             path.string(), manifest.at("format").get<int>(), format::kVersion);
    }
    point_ = {manifest.at("step"), manifest.at("data_position")};
    for (const json& item : manifest.at("parameters")) {
      parameters_.push_back({item.at("name"), item.at("shape").get<Shape>(),
                             item.at("export_names").get<std::vector<std::string>>(),
                             item.at("keeps_float32")});
    }
    for (const auto& [name, hash] : manifest.at("model_files").get<Metadata>()) {
      model_files_[name] = read_file(folder / plain_name(path, name), kMaxTextBytes);
      if (checksum(model_files_[name]) != hash) {
        refuse("{}: damaged: it does not match its checksum", (folder / name).string());
      }
    }
    for (const auto& [name, hash] : manifest.at("rank_files").get<Metadata>()) {
      add_rank_file(plain_name(path, name), hash);
    }
  } catch (const json::exception& error) {
    refuse("{}: damaged: {}", path.string(), error.what());
  }
}

void Checkpoint::add_rank_file(const std::string& name, const std::string& header_hash) {
  Archive& file = files_.emplace_back(folder_ / name);
  if (file.header_hash() != header_hash) {
    refuse("{}: damaged: its header does not match its checksum", (folder_ / name).string());
  }
  for (const Archive::Entry& entry : file.entries()) {
    const size_t at = entry.name.rfind('@');
    Box box{{}, entry.shape};
    for (const std::string& number : split(entry.name.substr(at + 1), ',')) {
      box.offset.push_back(parse_integer(number).value_or(-1));
    }
    pieces_.emplace(entry.name.substr(0, at), StoredPiece{&file, entry.name, std::move(box)});
  }
}

void Checkpoint::read(const std::string& role, const std::string& name, const Box& wanted,
                      const at::Tensor& target) {
  int64_t filled = 0;
  for (auto [item, end] = pieces_.equal_range(fmt::format("{}/{}", role, name)); item != end;
       ++item) {
    const auto& [file, key, box] = item->second;
    if (box.shape.size() != wanted.shape.size() || box.offset.size() != box.shape.size()) continue;
    const std::optional<Box> common = intersect(box, wanted);
    if (!common) continue;
    const at::Tensor stored = file->read(key);
    if (!file->metadata().contains(key) || checksum(stored) != file->metadata().at(key)) {
      refuse("{}: damaged: {} does not match its checksum", folder_.string(), key);
    }
    slice(target, wanted, *common).copy_(slice(stored, box, *common));
    filled += element_count(common->shape);
  }
  if (filled != target.numel()) {
    refuse("{}: damaged: it holds {} of the {} elements wanted from {}/{}", folder_.string(),
           filled, target.numel(), role, name);
  }
}

void Checkpoint::load_weights(const Parameters& parameters) {
  std::map<std::string, std::pair<std::string, std::string>> shapes;  // stored, declared
  for (const auto& stored : parameters_)
    shapes[stored.name].first = fmt::format("{}", stored.shape);
  for (const Parameter& parameter : parameters) {
    shapes[parameter.name].second = fmt::format("{}", shape_of(parameter.declaration));
  }
  for (const auto& [name, sides] : shapes) {
    if (sides.first == sides.second) continue;
    refuse(
        "{}: it is of another model: {} is {} there, and {} here; use the run's own config.toml, "
        "or another run.dir",
        folder_.string(), name, sides.first.empty() ? "absent" : sides.first,
        sides.second.empty() ? "absent" : sides.second);
  }
  for (const Parameter& parameter : parameters) {
    for (const Piece& piece : parameter.pieces) {
      read(kWeightRole, parameter.name, piece.box, parameter.view(parameter.master, piece));
    }
  }
}

}  // namespace runtime
