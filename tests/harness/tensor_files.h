// Safetensors files and checkpoints, read and written from their documented formats alone.
#pragma once

#include <map>

#include "harness/workspace.h"

struct Array {
  std::vector<int64_t> shape;
  std::vector<double> values;
  std::string dtype = "F32";  // or BF16, I64

  bool operator==(const Array&) const = default;
};

using Arrays = std::map<std::string, Array>;

Arrays read_safetensors(const fs::path& path);
void write_safetensors(const fs::path& path, const Arrays& arrays);

// Returns the unsharded `role` tensor of every parameter. Fails the test unless each element is
// stored exactly once.
Arrays read_checkpoint(const fs::path& run, int step, const std::string& role = "weight");

struct SampleSize {
  int64_t length, labels;
};
// Writes random tokens for the `tensors` dataset. All labelled tokens but one are masked.
void write_samples(const fs::path& path, const std::vector<SampleSize>& sizes);
