// The files that `runtime sample` leaves in --out. A hidden record lists them with their checksums,
// so that the next sampling replaces those and no others.
#pragma once

#include <string>
#include <vector>

#include <runtime/kit/files.hpp>

namespace results {

class Manifest {
 public:
  // Each model has a record of its own, since one model's results may be another's inputs.
  Manifest(const rt::files::Path& folder, const std::string& model);

  // Refuses if a file that is not an earlier result has one of the `planned` paths. Then it deletes
  // the earlier results, which would pass for this sampling's.
  void begin(const std::vector<rt::files::Path>& planned) const;
  void finish() const;

 private:
  rt::files::Path folder_, path_;
};

}  // namespace results
