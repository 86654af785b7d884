#pragma once

#include <set>

#include "checkpoint/manifest.h"
#include "checkpoint/state.h"
#include "formats/archive.h"
#include "formats/safetensors.h"

namespace runtime {

constexpr size_t kMaxModelFileBytes = 1 << 28;

// Reads one of the model's files in a checkpoint. Throws Damaged unless its checksum is `hash`.
std::string read_model_file(const fs::path& path, const std::string& hash);

// Reads a checkpoint that any layout wrote, and opens only the files that it needs. Throws Damaged
// if data does not match its checksum.
class Checkpoint {
 public:
  explicit Checkpoint(const fs::path& folder);

  const fs::path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }
  // Returns the files that the model exports beside its weights, by name.
  const std::map<std::string, std::string>& model_files() const { return model_files_; }

  bool has(const std::string& role, const std::string& name) const {
    return manifest_.pieces.tensors.contains(state_name(role, name));
  }
  bool has_ema() const;
  // Makes reads of trained weights return their EMA. Throws if the checkpoint has no EMA.
  void use_ema();
  at::Tensor read_whole(const std::string& role, const StoredParameter& parameter,
                        c10::ScalarType type);
  // Fills this rank's pieces in place, from one stored piece at a time.
  void load(const StateTensor& tensor) { load(tensor, tensor.parameter->name); }
  void load(const StateTensor& tensor, const std::string& stored_name);
  // Returns the shapes of the stored weights, without those that are only referenced.
  std::map<std::string, Shape> weight_shapes() const;

 private:
  struct RankFile {
    fs::path path;
    std::string header_hash;
    std::unique_ptr<Archive> archive{};  // null until a piece in it is needed
  };

  // The manifests of release 0.1 do not say where the pieces are.
  void index_from_headers();
  Archive& open(int64_t number);
  at::Tensor read_piece(const std::string& name, const PiecePlace& place);
  // Fills `target`, which holds the box `wanted`.
  void read(const std::string& role, const std::string& parameter, const Box& wanted,
            const at::Tensor& target);

  fs::path folder_;
  Manifest manifest_;
  std::map<std::string, std::string> model_files_;
  std::vector<RankFile> files_;
  std::set<std::string> checked_;  // the pieces that have matched their checksums
  bool uses_ema_ = false;
};

}  // namespace runtime
