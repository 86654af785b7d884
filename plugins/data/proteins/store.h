#pragma once

#include <cstdio>
#include <memory>

#include "readers.h"

namespace proteins {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

// Any protein by its number, from a file in the cache folder. Neither gzip nor Parquet allows
// cheap random access, so the sources are read once into that file, and again when they change.
// Memory does not grow with their size.
//
// The file is a Header, all residues end to end, and then the offset of each protein's start and
// of the last one's end, as int64.
class Store {
 public:
  Store(const std::vector<files::Path>& sources, const std::string& column,
        const files::Path& cache_folder);

  int64_t size() const { return header_.count; }
  int64_t length(int64_t index) const;
  std::string residues(int64_t index, int64_t first, int64_t count) const;

 private:
  struct Header {
    uint64_t signature = 0;  // of this format, and of the sources' sizes and times
    int64_t count = 0;
    int64_t offsets_at = 0;
  };

  bool open(uint64_t signature);
  void build(const std::vector<files::Path>& sources, const std::string& column,
             uint64_t signature) const;
  void read(void* out, size_t bytes, int64_t offset) const;
  int64_t start(int64_t index) const;

  files::Path path_;
  File file_{nullptr, std::fclose};
  Header header_;
};

std::vector<std::string> source_endings();

}  // namespace proteins
