#pragma once

#include "harness/tensor_files.h"

// A one-rank run of three SGD steps, for other layouts to match. Under plain SGD an update is the
// gradient times the learning rate, so comparing updates compares gradients.
class Reference {
 public:
  Reference(const Workspace& workspace, const std::string& settings);

  // Runs the same settings plus `layout`, and returns the first difference, or "" if none.
  std::string difference(const std::string& layout) const;
  // Does the same for an existing run, which must have a checkpoint of every step.
  std::string difference_of(const fs::path& other) const;
  void check(const std::string& layout) const;

  const fs::path& run() const { return run_; }
  const Arrays& initial_weights() const { return initial_; }

 private:
  const Workspace& workspace_;
  std::string settings_;
  Arrays initial_;
  fs::path run_;
};
