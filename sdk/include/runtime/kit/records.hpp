#pragma once

#include <cstdio>
#include <functional>
#include <memory>
#include <utility>

#include <runtime/kit/files.hpp>
#include <runtime/kit/records/blocks.hpp>
#include <runtime/kit/records/dependencies.hpp>

namespace rt::records {

// The `cache_dir` option of a dataset with a Store.
rt::Option cache_option();

// Any record of a dataset by its number, from a file in the cache folder. The sources are read once
// into that file, and again when they change. Memory does not grow with their size.
//
// The file's blocks hold all records end to end; the offset of each record's start and of the last
// one's end, as int64; the list of further files that it follows; and a Footer.
class Store {
  struct Draft;

 public:
  // What `produce` fills the store through, from one thread.
  class Add {
   public:
    explicit Add(Draft& draft) : draft_(draft) {}

    void operator()(std::string_view record) const { (*this)(record, record); }
    // For a record with paths or offsets in it: `contents` takes its place in `contents_hash`.
    void operator()(std::string_view record, std::string_view contents) const;
    // Has the index built again when this file is no longer as it was seen. Each start checks that.
    void depend_on(const files::Path& path, const FileState& state) const;

   private:
    Draft& draft_;
  };

  // `settings` is all besides the sources that decides what `produce` adds, with a number that
  // rises whenever the code of `produce` gives other records. A source that comes twice is refused.
  Store(const rt::Options& options, const std::string& kind, const std::string& settings,
        const std::vector<files::Path>& sources, const std::function<void(const Add&)>& produce);

  int64_t size() const { return footer_.count; }
  // Of all records in their order.
  uint64_t contents_hash() const { return footer_.contents_hash; }
  const std::vector<files::Path>& sources() const { return sources_; }

  // These fail on a damaged block, and delete the file so that the next start builds it again.
  int64_t length(int64_t index) const;
  std::string record(int64_t index) const;
  std::string part(int64_t index, int64_t first, int64_t count) const;

 private:
  struct Footer {
    int64_t count = 0, offsets_at = 0, dependencies_at = 0, dependencies_bytes = 0;
    int64_t own_offset = 0;  // which tells it from the last block of a file that was cut short
    uint64_t contents_hash = 0;
  };

  // Keeps other processes from deleting the file. Returns what tells it from one that replaces it.
  uint64_t hold();
  bool open(uint64_t signature);
  void build(const std::function<void(const Add&)>& produce, uint64_t signature) const;
  std::string read(int64_t offset, int64_t count) const;
  // A record's offset and length.
  std::pair<int64_t, int64_t> extent(int64_t index) const;

  std::vector<files::Path> sources_;
  files::Path path_;
  File held_{nullptr, std::fclose};
  std::unique_ptr<BlockReader> file_;
  Footer footer_;
};

}  // namespace rt::records
