// A file of small blocks that each end in a checksum, so that any read is checked at a cost that
// does not grow with the file. A checksum also covers its block's number and the file's signature.
#pragma once

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <runtime/kit/files/storage.hpp>

namespace rt::records {

constexpr int64_t kBlockBytes = 1024, kPayloadBytes = kBlockBytes - sizeof(uint64_t);

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

// Unless `succeeded`, fails with errno's message and advice about the cache folder.
void check_cache(bool succeeded, const files::Path& path);

// The destructor deletes the file unless it was published. Call continue_from before writing.
class BlockWriter {
 public:
  BlockWriter(files::Path draft, uint64_t signature);
  BlockWriter(const BlockWriter&) = delete;
  BlockWriter& operator=(const BlockWriter&) = delete;
  ~BlockWriter();

  // Sizes and offsets count the payload alone.
  int64_t size() const { return blocks_ * kPayloadBytes + std::ssize(block_); }
  void write(std::string_view bytes);
  // A position is the number of whole blocks, and the payload after them.
  using Position = std::pair<int64_t, std::string>;
  // Returns the position once all before it is on the disk.
  Position sync();
  // Drops what an earlier writer has left after `position`. Returns false if the file is shorter.
  bool continue_from(const Position& position);
  // Pads the current block with zeros, and writes it out.
  void flush();
  void publish(const files::Path& path);

 private:
  files::Path draft_;
  File file_;
  uint64_t signature_;
  std::string block_;
  int64_t blocks_ = 0;
};

class BlockReader {
 public:
  BlockReader(const files::Path& path, uint64_t signature) : file_(path), signature_(signature) {}

  int64_t size() const { return file_.size() / kBlockBytes * kPayloadBytes; }
  // Returns nothing if those bytes are damaged or missing.
  std::optional<std::string> read(int64_t offset, int64_t count) const;

 private:
  files::InputFile file_;
  uint64_t signature_;
};

}  // namespace rt::records
