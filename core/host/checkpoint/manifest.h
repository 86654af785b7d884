// Reads and writes manifest.json, which makes a folder a checkpoint; see docs/checkpoints.md.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "data/cursor.h"
#include "formats/weight_files.h"
#include "model/blueprint.h"

namespace runtime {

struct UpdateCounters {
  int64_t updates = 0;  // the steps that were not skipped
  int64_t skipped_in_a_row = 0;
  double loss_scale = 0;  // 0 except under fp16
  int64_t steps_at_loss_scale = 0;
};

struct StoredParameter {
  std::string name;
  Shape shape;
  std::vector<std::string> export_names;
  bool keeps_float32 = false;
  std::string source{};  // Names the source to load it from, if the checkpoint does not store it.
  bool is_transposed = false, is_scalar = false, is_unstacked = false;  // in exports
};

struct StoredDerivedFile {
  std::string key, hash;
};

struct StoredSource {
  std::string key, path;
  // These hash the tensors and their config.json. They are empty if no parameter refers to them.
  std::string hash, config_hash;
  bool is_exported = false;
};

using StoredSources = std::map<std::string, StoredSource>;

struct PiecePlace {
  int64_t file;  // its position in Manifest::rank_files
  Shape offset, shape;
  auto operator<=>(const PiecePlace&) const = default;
};

// Says which rank file holds each piece. Tensors that are cut alike share one layout.
struct PieceIndex {
  static PieceIndex of(const std::map<std::string, std::vector<PiecePlace>>& places);
  // The result is empty for a tensor that is not stored.
  std::span<const PiecePlace> places_of(const std::string& tensor) const;

  std::vector<std::vector<PiecePlace>> layouts;
  std::map<std::string, size_t> tensors;  // from a state_name to its layout
};

// Describes one of the datasets that the run trains on.
struct StoredData {
  int64_t size = 0;  // the samples in an epoch; 0 if it is streamed and they were not counted
  bool is_streamed = false;
  DataSplit split{};
  std::map<std::string, std::string> contents{};  // hashes; none in release 0.1
  DataCursor cursor{};
};

struct Manifest {
  int64_t step = 0, data_position = 0;
  int64_t total_steps = 0, dataset_size = 0, skipped_samples = 0;
  UpdateCounters counters;
  bool weights_only = false;
  std::string run_dir;                                         // absolute
  std::map<std::string, std::string> settings;                 // "optimizer.lr" to its TOML text
  std::map<std::string, std::string> rank_files, model_files;  // name to checksum
  std::vector<StoredParameter> parameters;
  StoredSources sources;
  std::string weights_stem;

  // Release 0.1 wrote none of these.
  std::string version;  // of the runtime
  std::string run_id;   // for loggers
  std::map<std::string, std::string>
      contents;                            // hashes of the model's files, and of validation data
  std::map<std::string, StoredData> data;  // by section, such as "data" or "mix.web"
  PieceIndex pieces;
  bool is_timed = false;  // checkpoint.keep_timed applies to it.
  std::map<std::string, StoredDerivedFile> derived_files;
};

std::vector<StoredParameter> stored_parameters(const Blueprint& model);

void write_manifest(const fs::path& folder, const Manifest& manifest);
Manifest read_manifest(const fs::path& folder);

}  // namespace runtime
