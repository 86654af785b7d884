#include "remote/s3/upload.h"

#include <algorithm>
#include <utility>

#include "base/parallel.h"

namespace runtime::remote::s3 {
namespace {

// S3 allows 10,000 parts, and some servers need them to be of one size.
constexpr int64_t kMinPartBytes = 16 << 20, kMaxParts = 9000, kCopiedPartBytes = 1 << 30;
constexpr int64_t kPartsInFlight = 4;

}  // namespace

Upload::Upload(std::string url, int64_t size, int64_t start_bytes)
    : upload_{std::move(url)},
      part_bytes_(std::max({kMinPartBytes, size / kMaxParts, start_bytes})) {}

void Upload::write(std::string_view bytes) {
  written_ += std::ssize(bytes);
  while (!bytes.empty()) {
    std::string& part = first_.size() < part_bytes_ ? first_ : current_;
    const std::string_view taken = bytes.substr(0, part_bytes_ - part.size());
    part += taken;
    bytes.remove_prefix(taken.size());
    if (current_.size() == part_bytes_) send_current();
  }
}

void Upload::send_current() {
  if (upload_.id.empty()) upload_ = begin_multipart(upload_.url);
  wait_for_all_but(kPartsInFlight - 1);
  const auto number = static_cast<int>(etags_.size() + sending_.size() + 1);
  sending_.push_back(std::async(std::launch::async,
                                [upload = upload_, number, part = std::exchange(current_, {})] {
                                  return put_part(upload, number, part);
                                }));
}

void Upload::wait_for_all_but(size_t count) {
  for (; sending_.size() > count; sending_.pop_front()) etags_.push_back(sending_.front().get());
}

void Upload::finish() {
  if (!current_.empty()) send_current();
  if (upload_.id.empty()) {
    put(upload_.url, first_);
    return;
  }
  etags_.front() = put_part(upload_, 1, first_);
  wait_for_all_but(0);
  complete(upload_, etags_, written_);
}

void copy_object(const std::string& from, int64_t size, const std::string& to) {
  if (size <= kCopiedPartBytes) return copy(from, to);
  const Multipart upload = begin_multipart(to);
  std::vector<std::string> etags((size + kCopiedPartBytes - 1) / kCopiedPartBytes);
  in_parallel(std::ssize(etags), kPartsInFlight, [&](int64_t i) {
    const int64_t offset = i * kCopiedPartBytes;
    etags[i] = copy_part(upload, static_cast<int>(i + 1), from, offset,
                         std::min(kCopiedPartBytes, size - offset));
  });
  complete(upload, etags, size);
}

}  // namespace runtime::remote::s3
