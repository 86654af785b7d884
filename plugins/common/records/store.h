#pragma once

#include <cstdio>
#include <functional>
#include <memory>

#include "files/files.h"

namespace records {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

// The `cache_dir` option of a dataset with a Store.
rt::Option cache_option();

// Any record of a dataset by its number, from a file in the cache folder. The sources are read once
// into that file, and again when they change. Memory does not grow with their size.
//
// The file is a Header, all records end to end, and then the offset of each record's start and of
// the last one's end, as int64.
class Store {
 public:
  using Add = std::function<void(const std::string& record)>;

  // `settings` is all besides the sources that decides what `produce` adds.
  Store(const rt::Options& options, const std::string& kind, const std::string& settings,
        const std::vector<files::Path>& sources, const std::function<void(const Add&)>& produce);

  int64_t size() const { return header_.count; }
  int64_t length(int64_t index) const;
  std::string record(int64_t index) const { return part(index, 0, length(index)); }
  std::string part(int64_t index, int64_t first, int64_t count) const;

 private:
  struct Header {
    uint64_t signature = 0;  // of this format, and of the sources' sizes and times
    int64_t count = 0;
    int64_t offsets_at = 0;
  };

  bool open(uint64_t signature);
  void build(const std::function<void(const Add&)>& produce, uint64_t signature) const;
  void read(void* out, size_t bytes, int64_t offset) const;
  [[noreturn]] void fail_damaged() const;
  int64_t start(int64_t index) const;

  files::Path path_;
  File file_{nullptr, std::fclose};
  Header header_;
};

}  // namespace records
