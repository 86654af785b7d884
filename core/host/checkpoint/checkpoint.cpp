#include "checkpoint/checkpoint.h"

#include <ATen/ops/empty.h>

#include "base/text.h"
#include "remote/files.h"

namespace runtime {
namespace {

[[noreturn]] void damaged(const fs::path& path, const std::string& how) {
  refuse_damaged("{}: damaged: {}", path.string(), how);
}

fs::path present(fs::path path) {
  if (!remote::is_file(path)) damaged(path, "it is missing");
  return path;
}

}  // namespace

std::string read_model_file(const fs::path& path, const std::string& hash) {
  std::string text = remote::read_file(present(path), kMaxModelFileBytes);
  if (checksum(text) != hash) damaged(path, "it does not match its checksum");
  return text;
}

Checkpoint::Checkpoint(const fs::path& folder) : folder_(folder), manifest_(read_manifest(folder)) {
  for (const auto& [name, hash] : manifest_.model_files)
    model_files_[name] = read_model_file(folder / name, hash);
  // A model that starts from this checkpoint may have read these itself, unchecked.
  for (const auto& [name, file] : manifest_.derived_files)
    read_model_file(folder / name, file.hash);
  const fs::path rank_folder = folder_of_rank_files(folder);
  for (const auto& [name, hash] : manifest_.rank_files)
    files_.push_back({rank_folder / name, hash});
  if (manifest_.pieces.tensors.empty()) index_from_headers();
}

void Checkpoint::index_from_headers() {
  std::map<std::string, std::vector<PiecePlace>> places;
  for (int64_t file = 0; file < std::ssize(files_); ++file) {
    for (const Archive::Entry& entry : open(file).entries()) {
      const size_t at = entry.name.rfind('@');
      PiecePlace& place = places[entry.name.substr(0, at)].emplace_back(file, Shape(), entry.shape);
      for (const std::string& number : split(entry.name.substr(at + 1), ','))
        place.offset.push_back(parse_integer(number).value_or(-1));
    }
  }
  manifest_.pieces = PieceIndex::of(places);
}

Archive& Checkpoint::open(int64_t number) {
  RankFile& file = files_.at(number);
  if (!file.archive) {
    auto archive = std::make_unique<Archive>(present(file.path));
    if (archive->header_hash() != file.header_hash)
      damaged(file.path, "its header does not match its checksum");
    file.archive = std::move(archive);
  }
  return *file.archive;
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
  uses_ema_ = true;
}

at::Tensor Checkpoint::read_piece(const std::string& name, const PiecePlace& place) {
  Archive& file = open(place.file);
  const std::string key = piece_name(name, place.offset);
  at::Tensor stored = file.read(key);
  if (!stored.defined() || stored.sizes() != place.shape)
    damaged(file.first_file(), fmt::format("it lacks {} of the shape {}", key, place.shape));
  if (!checked_.contains(key) &&
      (!file.metadata().contains(key) || checksum(stored) != file.metadata().at(key)))
    damaged(file.first_file(), key + " does not match its checksum");
  checked_.insert(key);
  return stored;
}

void Checkpoint::read(const std::string& role, const std::string& parameter, const Box& wanted,
                      const at::Tensor& target) {
  const bool takes_ema = uses_ema_ && role == kWeightRole && has(kEmaRole, parameter);
  const std::string name = state_name(takes_ema ? kEmaRole : role, parameter);
  int64_t filled = 0;
  for (const PiecePlace& place : manifest_.pieces.places_of(name)) {
    const Box box{place.offset, place.shape};
    if (box.shape.size() != wanted.shape.size() || box.offset.size() != box.shape.size()) continue;
    const std::optional<Box> common = intersect(box, wanted);
    if (!common) continue;
    slice(target, wanted, *common).copy_(slice(read_piece(name, place), box, *common));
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
  read(role, parameter.name, Box::whole(parameter.shape), whole);
  return whole;
}

void Checkpoint::load(const StateTensor& tensor, const std::string& stored_name) {
  const auto& [role, parameter, flat] = tensor;
  for (const Piece& piece : parameter->pieces)
    read(role, stored_name, piece.box, parameter->view(flat, piece));
}

std::map<std::string, Shape> Checkpoint::weight_shapes() const {
  std::map<std::string, Shape> shapes;
  for (const StoredParameter& parameter : manifest_.parameters) {
    if (parameter.source.empty()) shapes[parameter.name] = parameter.shape;
  }
  return shapes;
}

}  // namespace runtime
