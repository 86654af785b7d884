#pragma once

#include <map>
#include <vector>

#include "base/file.h"

namespace runtime {

// Finds the files that were written to a folder after this object was created.
class NewFiles {
 public:
  explicit NewFiles(fs::path folder) : folder_(std::move(folder)), before_(scan()) {}

  std::vector<fs::path> written() const {
    std::vector<fs::path> files;
    for (const auto& [path, time] : scan()) {
      if (!before_.contains(path) || before_.at(path) != time) files.push_back(fs::absolute(path));
    }
    return files;
  }

 private:
  std::map<fs::path, fs::file_time_type> scan() const {
    std::map<fs::path, fs::file_time_type> times;
    std::error_code absent;
    for (const auto& entry : fs::directory_iterator(folder_, absent)) {
      if (entry.is_regular_file(absent)) times[entry.path()] = entry.last_write_time(absent);
    }
    return times;
  }

  fs::path folder_;
  std::map<fs::path, fs::file_time_type> before_;
};

}  // namespace runtime
