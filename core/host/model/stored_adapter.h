// Describes a LoRA adapter that PEFT, diffusers or an earlier run has saved.
#pragma once

#include <map>
#include <set>
#include <string>

#include "base/file.h"

namespace runtime {

struct StoredAdapter {
  // Reads no weights. Refuses an adapter that is anything but plain LoRA of one rank and scale.
  explicit StoredAdapter(const fs::path& path);

  fs::path weights;  // a file, or a checkpoint
  int64_t rank = 0;
  double alpha = 0, dropout = 0;
  std::set<std::string> targets;            // the modules that have factors
  std::set<std::string> target_parameters;  // weights that have factors, but no linear module
  std::set<std::string> saved;              // the modules that trained in full
  // Maps a name such as "x.lora_A.weight" to the file's own. It is empty for a checkpoint.
  std::map<std::string, std::string> tensors;
};

}  // namespace runtime
