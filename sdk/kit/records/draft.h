// An index that is being built. It keeps a mark of its progress on disk, from which the next
// process continues if this one is killed.
#pragma once

#include <chrono>
#include <unordered_set>

#include <runtime/kit/files/hash.hpp>
#include <runtime/kit/records.hpp>

namespace rt::records {

inline constexpr std::array kDraftSuffixes{".partial", ".offsets", ".followed", ".mark",
                                           ".next-mark"};

// Shows how far an index has come, and tells the other ranks.
void report_progress(const std::string& activity, int64_t done, int64_t total);

struct Store::Draft {
  // `lock` is the descriptor of the lock file, where waiting processes read the progress.
  Draft(const files::Path& index, uint64_t signature, const std::vector<files::Path>& sources,
        std::string activity, int lock);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  void show(size_t source, double fraction);
  void save_mark(const std::string& state);

  const std::string path, activity;
  const int lock;
  BlockWriter records, offsets, dependencies;
  int64_t count = 0;
  files::Hash contents;
  std::unordered_set<uint64_t> dependency_hashes;  // since records may share an image

  std::string resumed;
  std::vector<int64_t> source_starts{0};  // in bytes, followed by the end
  std::chrono::steady_clock::time_point marked_at, shown_at;

 private:
  bool resume();
};

}  // namespace rt::records
