#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "base/checksum.h"
#include "base/file.h"
#include "device/device.h"
#include "model/blueprint.h"

struct rt_archive {};

namespace runtime {

using Metadata = std::map<std::string, std::string>;

// Reads safetensors files. Only their headers are held in memory.
class Archive : public rt_archive {
 public:
  struct Entry {
    std::string name;
    std::string dtype;
    Shape shape;
    size_t file;
    int64_t begin, end;  // bytes of the file
  };

  // One file, or a folder with one file or with an index of shards.
  explicit Archive(const fs::path& path);

  // In the bytewise order of their names.
  const std::vector<Entry>& entries() const { return entries_; }
  const Metadata& metadata() const { return metadata_; }
  // The bytes before the data, for an archive of one file.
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

// Writes one tensor at a time, in the order listed.
class SafetensorsWriter {
 public:
  struct Entry {
    std::string name;
    c10::ScalarType type;
    Shape shape;
  };

  // In place of metadata: each tensor's checksum, under its name.
  static constexpr std::nullopt_t kWithChecksums = std::nullopt;

  SafetensorsWriter(const fs::path& path, std::vector<Entry> entries,
                    std::optional<Metadata> metadata);

  void write(const at::Tensor& tensor);
  // Returns once the file is on the disk.
  void finish();
  // Of the finished file.
  const std::string& header_hash() const { return header_hash_; }

 private:
  void write_header();

  OutputFile file_;
  std::vector<Entry> entries_;
  bool with_checksums_;
  Metadata metadata_;
  size_t written_ = 0;
  std::string header_hash_;
};

std::string checksum(const at::Tensor& tensor);

}  // namespace runtime
