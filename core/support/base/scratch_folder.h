#pragma once

#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/file.h"

namespace runtime {

// A new folder in TMPDIR. The destructor deletes it with all its contents.
class ScratchFolder {
 public:
  ScratchFolder() : path_((fs::temp_directory_path() / "runtime-XXXXXX").string()) {
    if (mkdtemp(path_.data()) == nullptr)
      fail("{}: cannot create it: {}; set TMPDIR", path_, std::strerror(errno));
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  fs::path path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace runtime
