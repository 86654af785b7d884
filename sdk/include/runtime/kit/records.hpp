#pragma once

#include <cstdio>
#include <functional>
#include <memory>
#include <utility>

#include <nlohmann/json_fwd.hpp>

#include <runtime/kit/files.hpp>
#include <runtime/kit/records/blocks.hpp>
#include <runtime/kit/records/dependencies.hpp>

namespace rt::records {

// Declares the `cache_dir` option, which a dataset with a Store needs.
rt::Option cache_option();

// Gives random access to a dataset's records, through an index file in the cache folder. The
// sources are read into that file once, and again when they change. Memory use does not grow with
// their size.
//
// The file's blocks hold, in order: all records; the int64 offsets of each record's start and of
// the last one's end; the list of other files that the index depends on; and a Footer.
class Store {
  struct Draft;

 public:
  // `produce` adds records through this class, from one thread.
  class Add {
   public:
    explicit Add(Draft& draft) : draft_(draft) {}

    void operator()(std::string_view record) const { (*this)(record, record); }
    // Use this for a record that holds paths or offsets. `contents` replaces it in `contents_hash`.
    void operator()(std::string_view record, std::string_view contents) const;
    // Makes the index be rebuilt when this file no longer matches `state`. Every start checks that.
    void depend_on(const files::Path& path, const FileState& state) const;

    // Moves the progress bar, by the share of that source which has been read.
    void progress(size_t source, double fraction) const;
    // Lets the build continue from here after a kill. About once a second, it keeps `state()`.
    void mark(const std::function<nlohmann::json()>& state) const;
    // Returns the state of the mark that this build continues from, or null. The records before
    // that mark have been added.
    nlohmann::json resumed() const;

   private:
    Draft& draft_;
  };

  // `settings` must cover everything besides the sources that affects what `produce` adds,
  // including a version number for the code of `produce`. A source that is listed twice is refused.
  Store(const rt::Options& options, const std::string& kind, const std::string& settings,
        const std::vector<files::Path>& sources, const std::function<void(const Add&)>& produce);

  int64_t size() const { return footer_.count; }
  // Returns a hash of all records, in order.
  uint64_t contents_hash() const { return footer_.contents_hash; }
  const std::vector<files::Path>& sources() const { return sources_; }

  // On a damaged block these fail, and delete the file so that the next start rebuilds it.
  int64_t length(int64_t index) const;
  std::string record(int64_t index) const;
  std::string part(int64_t index, int64_t first, int64_t count) const;

 private:
  struct Footer {
    int64_t count = 0, offsets_at = 0, dependencies_at = 0, dependencies_bytes = 0;
    int64_t own_offset = 0;  // distinguishes the footer from the end of a truncated file
    uint64_t contents_hash = 0;
  };

  // Keeps other processes from deleting the file. Returns a value that changes if it is replaced.
  uint64_t hold();
  bool open(uint64_t signature);
  std::string activity() const;
  void wait_for_lock(int lock) const;
  void build(const std::function<void(const Add&)>& produce, uint64_t signature, int lock) const;
  std::string read(int64_t offset, int64_t count) const;
  // Returns a record's offset and length.
  std::pair<int64_t, int64_t> extent(int64_t index) const;

  std::vector<files::Path> sources_;
  files::Path path_;
  File held_{nullptr, std::fclose};
  std::unique_ptr<BlockReader> file_;
  Footer footer_;
};

}  // namespace rt::records
