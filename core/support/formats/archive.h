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

  // `path` is one file, or a folder that holds one file or an index of shards. At a URL, the
  // files must be safetensors.
  explicit Archive(const fs::path& path);

  // Returns the tensors, sorted bytewise by name.
  const std::vector<Entry>& entries() const { return entries_; }
  const Metadata& metadata() const { return metadata_; }
  // Returns the header's hash. It is meaningful only for an archive of one file.
  const std::string& header_hash() const { return header_hash_; }
  const fs::path& first_file() const { return files_.front(); }

  // Maps a local tensor's bytes, so that only the parts used are read. Returns an undefined tensor
  // if the name is unknown.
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
