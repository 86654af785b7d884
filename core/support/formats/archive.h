#pragma once

#include <atomic>
#include <deque>

#include "base/handle.h"
#include "device/device.h"
#include "formats/file_index.h"

namespace runtime {

// Reads safetensors and PyTorch files. Only their headers are held in memory.
class Archive : public rt_archive {
 public:
  struct Entry : StoredTensor {
    size_t file;
  };

  // One file, or a folder with one file or with an index of shards.
  explicit Archive(const fs::path& path);

  // In the bytewise order of their names.
  const std::vector<Entry>& entries() const { return entries_; }
  const Metadata& metadata() const { return metadata_; }
  // For an archive of one file.
  const std::string& header_hash() const { return header_hash_; }
  const fs::path& first_file() const { return files_.front(); }

  // Maps the tensor's bytes, so that only the parts used are read. Undefined if there is none.
  at::Tensor read(const std::string& name);
  std::vector<std::string> unread() const;

 private:
  void add_file(const fs::path& path);

  std::vector<fs::path> files_;
  std::vector<Entry> entries_;
  Metadata metadata_;
  std::string header_hash_;
  std::deque<std::atomic<bool>> was_read_;
};

}  // namespace runtime
