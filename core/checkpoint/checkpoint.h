// Sharded checkpoints. docs/checkpoints.md gives the format.
#pragma once

#include <optional>

#include "checkpoint/safetensors.h"
#include "comm/communicator.h"
#include "model/parameter.h"

namespace runtime {

constexpr const char* kWeightRole = "weight";

// A flat tensor laid out like a parameter's master: the weight itself, or a moment of it.
struct StateTensor {
  std::string role;
  const Parameter* parameter;
  at::Tensor flat;
};

std::vector<StateTensor> weight_state(const Parameters& parameters);

struct RunPoint {
  int64_t step = 0;
  int64_t data_position = 0;
};

// The whole checkpoints of a run, oldest first.
std::vector<fs::path> find_checkpoints(const fs::path& run_folder);

// All ranks call this together. The checkpoint appears whole or not at all.
fs::path save_checkpoint(const fs::path& run_folder, RunPoint point, const Blueprint& model,
                         const std::vector<StateTensor>& state, Communicator& communicator);

// Reads a checkpoint, whatever layout wrote it.
class Checkpoint {
 public:
  struct StoredParameter {
    std::string name;
    Shape shape;
    std::vector<std::string> export_names;
    bool keeps_float32;
  };

  explicit Checkpoint(const fs::path& folder);

  RunPoint point() const { return point_; }
  const std::vector<StoredParameter>& parameters() const { return parameters_; }
  // What the model wants beside exported weights, by file name.
  const std::map<std::string, std::string>& model_files() const { return model_files_; }

  bool has(const std::string& role, const std::string& name) const {
    return pieces_.contains(role + "/" + name);
  }
  // Fills `target`, which holds the box `wanted`, and checks every piece that it reads.
  void read(const std::string& role, const std::string& name, const Box& wanted,
            const at::Tensor& target);
  // Refuses a checkpoint of another model.
  void load_weights(const Parameters& parameters);

 private:
  struct StoredPiece {
    Archive* file;
    std::string key;
    Box box;
  };

  void add_rank_file(const std::string& name, const std::string& header_hash);

  fs::path folder_;
  RunPoint point_;
  std::vector<StoredParameter> parameters_;
  std::map<std::string, std::string> model_files_;
  std::deque<Archive> files_;
  std::multimap<std::string, StoredPiece> pieces_;  // by "role/name"
};

}  // namespace runtime
