#include "checkpoint/checkpoint.h"

#include <ATen/ops/empty.h>

#include "base/text.h"

namespace runtime {
namespace {

[[noreturn]] void damaged(const fs::path& path, const std::string& how) {
  refuse_damaged("{}: damaged: {}", path.string(), how);
}

fs::path present(fs::path path) {
  if (!fs::exists(path)) damaged(path, "it is missing");
  return path;
}

}  // namespace

std::string read_model_file(const fs::path& path, const std::string& hash) {
  std::string text = read_file(present(path), kMaxModelFileBytes);
  if (checksum(text) != hash) damaged(path, "it does not match its checksum");
  return text;
}

Checkpoint::Checkpoint(const fs::path& folder) : folder_(folder), manifest_(read_manifest(folder)) {
  for (const auto& [name, hash] : manifest_.model_files)
    model_files_[name] = read_model_file(folder / name, hash);
  // A model that starts from this checkpoint may have read these itself, unchecked.
  for (const auto& [name, file] : manifest_.derived_files)
    read_model_file(folder / name, file.hash);
  for (const auto& [name, hash] : manifest_.rank_files) add_rank_file(name, hash);
}

void Checkpoint::add_rank_file(const std::string& name, const std::string& header_hash) {
  const fs::path path = present(folder_ / name);
  Archive& file = files_.emplace_back(path);
  if (file.header_hash() != header_hash) damaged(path, "its header does not match its checksum");
  for (const Archive::Entry& entry : file.entries()) {
    const size_t at = entry.name.rfind('@');
    Box box{{}, entry.shape};
    for (const std::string& number : split(entry.name.substr(at + 1), ',')) {
      box.offset.push_back(parse_integer(number).value_or(-1));
    }
    pieces_.emplace(entry.name.substr(0, at), StoredPiece{&file, entry.name, std::move(box)});
  }
}

bool Checkpoint::has_ema() const {
  return std::ranges::any_of(manifest_.parameters, [&](const StoredParameter& parameter) {
    return has(kEmaRole, parameter.name);
  });
}

void Checkpoint::use_ema() {
  if (!has_ema()) {
    refuse("{}: it has no EMA of the weights; remove --ema, or train with ema.decay set",
           folder_.string());
  }
  for (const StoredParameter& parameter : manifest_.parameters) {
    if (!has(kEmaRole, parameter.name)) continue;
    const std::string weight = state_name(kWeightRole, parameter.name);
    pieces_.erase(weight);
    const auto [first, last] = pieces_.equal_range(state_name(kEmaRole, parameter.name));
    for (const auto& [name, piece] : std::vector<std::pair<std::string, StoredPiece>>(first, last))
      pieces_.emplace(weight, piece);
  }
}

void Checkpoint::read(const std::string& name, const Box& wanted, const at::Tensor& target) {
  int64_t filled = 0;
  for (auto [item, end] = pieces_.equal_range(name); item != end; ++item) {
    auto& [file, key, box, is_checked] = item->second;
    if (box.shape.size() != wanted.shape.size() || box.offset.size() != box.shape.size()) continue;
    const std::optional<Box> common = intersect(box, wanted);
    if (!common) continue;
    const at::Tensor stored = file->read(key);
    if (!is_checked &&
        (!file->metadata().contains(key) || checksum(stored) != file->metadata().at(key))) {
      damaged(file->first_file(), key + " does not match its checksum");
    }
    is_checked = true;
    slice(target, wanted, *common).copy_(slice(stored, box, *common));
    filled += element_count(common->shape);
  }
  if (filled != target.numel()) {
    damaged(folder_, fmt::format("it holds {} of the {} elements wanted from {}", filled,
                                 target.numel(), name));
  }
}

at::Tensor Checkpoint::read_whole(const std::string& role, const StoredParameter& parameter,
                                  c10::ScalarType type) {
  at::Tensor whole = at::empty(parameter.shape, type);
  read(state_name(role, parameter.name), Box::whole(parameter.shape), whole);
  return whole;
}

void Checkpoint::load(const StateTensor& tensor, const std::string& stored_name) {
  const auto& [role, parameter, flat] = tensor;
  for (const Piece& piece : parameter->pieces)
    read(state_name(role, stored_name), piece.box, parameter->view(flat, piece));
}

std::map<std::string, Shape> Checkpoint::weight_shapes() const {
  std::map<std::string, Shape> shapes;
  for (const StoredParameter& parameter : manifest_.parameters) {
    if (parameter.source.empty()) shapes[parameter.name] = parameter.shape;
  }
  return shapes;
}

}  // namespace runtime
