#pragma once

#include "tensor_files.h"

// A one-rank run of three SGD steps, for other layouts to match. Under plain SGD an update is the
// gradient times the rate, so comparing updates compares gradients.
class Reference {
 public:
  Reference(const Workspace& workspace, const std::string& settings);

  // Runs the same settings plus `layout`, and gives the first difference, or nothing.
  std::string difference(const std::string& layout) const;
  // The same for a run that is there, with a checkpoint of each step.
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
