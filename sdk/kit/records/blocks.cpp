#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <tuple>

#include <runtime/host.hpp>
#include <runtime/kit/files/hash.hpp>
#include <runtime/kit/records/blocks.hpp>

namespace rt::records {
namespace {

uint64_t checksum_of(std::string_view payload, uint64_t signature, int64_t number) {
  return files::Hash().add(payload).add(signature).add(number).value();
}

}  // namespace

void check_cache(bool succeeded, const files::Path& path) {
  if (succeeded) return;
  rt::fail(path.string(), ": cannot write the index: ", std::strerror(errno),
           "; set data.cache_dir to a writable folder with room for it");
}

BlockWriter::BlockWriter(files::Path draft, uint64_t signature)
    : draft_(std::move(draft)),
      file_(std::fopen(draft_.c_str(), "abe"), std::fclose),
      signature_(signature) {
  check_cache(file_ != nullptr, draft_);
}

BlockWriter::~BlockWriter() {
  unlink(draft_.c_str());
}

void BlockWriter::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, kPayloadBytes - block_.size());
    bytes.remove_prefix(part.size());
    if (block_.append(part).size() < kPayloadBytes) return;
    const uint64_t checksum = checksum_of(block_, signature_, blocks_++);
    block_.append(reinterpret_cast<const char*>(&checksum), sizeof(checksum));
    check_cache(std::fwrite(block_.data(), kBlockBytes, 1, file_.get()) == 1, draft_);
    block_.clear();
  }
}

BlockWriter::Position BlockWriter::sync() {
  check_cache(std::fflush(file_.get()) == 0 && fdatasync(fileno(file_.get())) == 0, draft_);
  return {blocks_, block_};
}

bool BlockWriter::continue_from(const Position& position) {
  const int descriptor = fileno(file_.get());
  if (lseek(descriptor, 0, SEEK_END) < position.first * kBlockBytes) return false;
  check_cache(ftruncate(descriptor, position.first * kBlockBytes) == 0, draft_);
  std::tie(blocks_, block_) = position;
  return true;
}

void BlockWriter::flush() {
  if (!block_.empty()) write(std::string(kPayloadBytes - block_.size(), '\0'));
  check_cache(std::fflush(file_.get()) == 0, draft_);
}

void BlockWriter::publish(const files::Path& path) {
  flush();
  check_cache(fsync(fileno(file_.get())) == 0 && std::rename(draft_.c_str(), path.c_str()) == 0,
              path);
}

std::optional<std::string> BlockReader::read(int64_t offset, int64_t count) const {
  if (offset < 0 || count < 0 || count > size() - offset) return std::nullopt;
  const int64_t first = offset / kPayloadBytes;
  const int64_t blocks = (offset + count + kPayloadBytes - 1) / kPayloadBytes - first;
  std::string bytes = file_.read(first * kBlockBytes, blocks * kBlockBytes);
  if (std::ssize(bytes) < blocks * kBlockBytes) return std::nullopt;
  for (int64_t i = 0; i < blocks; ++i) {
    const char* block = &bytes[i * kBlockBytes];
    const uint64_t checksum = checksum_of({block, kPayloadBytes}, signature_, first + i);
    if (std::memcmp(block + kPayloadBytes, &checksum, sizeof(checksum)) != 0) return std::nullopt;
    std::memmove(&bytes[i * kPayloadBytes], block, kPayloadBytes);
  }
  return bytes.substr(offset % kPayloadBytes, count);
}

}  // namespace rt::records
