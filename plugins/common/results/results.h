// Tracks the files that a task such as `runtime sample` writes to --out. A hidden manifest lists
// them with their checksums, so that the next run replaces those files and no others.
#pragma once

#include <string>
#include <vector>

#include <runtime/kit/files.hpp>

namespace results {

class Manifest {
 public:
  // Each model has a separate manifest, since one model's results may be another's inputs.
  Manifest(const rt::files::Path& folder, const std::string& model, std::string command = "sample");

  // Refuses to overwrite a `planned` path that is not an earlier result. Then deletes the earlier
  // results, which could be mistaken for new ones.
  void begin(const std::vector<rt::files::Path>& planned) const;
  void finish() const;

 private:
  rt::files::Path folder_, path_;
  std::string command_;
};

}  // namespace results
