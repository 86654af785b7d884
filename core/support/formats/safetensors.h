#pragma once

#include "base/checksum.h"
#include "device/device.h"
#include "formats/file_index.h"
#include "remote/files.h"

namespace runtime {

FileIndex index_safetensors(const fs::path& path);

// Writes one tensor at a time, in the order listed.
class SafetensorsWriter {
 public:
  struct Entry {
    std::string name;
    c10::ScalarType type;
    Shape shape;
  };

  // Pass this as the metadata to store each tensor's checksum under its name.
  static constexpr std::nullopt_t kWithChecksums = std::nullopt;

  SafetensorsWriter(const fs::path& path, std::vector<Entry> entries,
                    std::optional<Metadata> metadata);

  void write(const at::Tensor& tensor);
  // Returns once the file is stored.
  void finish();
  // Returns the hash of the finished file's header.
  const std::string& header_hash() const { return header_hash_; }

 private:
  // Returns the header with its length before it, and sets header_hash_.
  std::string header();

  std::optional<remote::Writer> file_;
  std::vector<Entry> entries_;
  bool with_checksums_;
  Metadata metadata_;
  size_t written_ = 0;
  std::string header_hash_;
};

std::string checksum(const at::Tensor& tensor);

}  // namespace runtime
