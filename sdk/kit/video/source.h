// The bytes of one video.
#pragma once

#include <algorithm>

#include <runtime/kit/video.hpp>

namespace rt::video {

class Source {
 public:
  explicit Source(const File& file)
      : name_(file.name),
        bytes_(file.bytes),
        file_(bytes_ ? nullptr : open(file)),
        offset_(file.offset),
        size_(bytes_          ? std::ssize(*bytes_)
              : file.size < 0 ? file_->size() - offset_
                              : file.size) {}

  const std::string& name() const { return name_; }
  int64_t size() const { return size_; }

  // Returns fewer than `count` bytes only at the end of the video.
  int64_t read_into(void* out, int64_t position, int64_t count) const {
    if (position >= size_) return 0;
    count = std::min(count, size_ - position);
    if (bytes_) return static_cast<int64_t>(bytes_->copy(static_cast<char*>(out), count, position));
    if (file_->read_into(out, offset_ + position, count) < count)
      rt::fail(file_->path().string(), " was cut short while it was in use");
    return count;
  }

  template <typename... Parts>
  [[noreturn]] void refuse_damaged(const Parts&... reason) const {
    rt::refuse(name_, " is a damaged video (", reason..., "); replace or remove it");
  }

 private:
  static std::unique_ptr<files::InputFile> open(const File& file) {
    try {
      return std::make_unique<files::InputFile>(file.path);
    } catch (const rt::Error& error) {
      // A range comes from an index of the file, so the file has gone since.
      if (file.size >= 0) rt::fail(error.what());
      if (file.name == file.path) throw;
      throw rt::Error(error.code(), rt::text(file.name, ": ", error.what()));
    }
  }

  std::string name_;
  std::shared_ptr<const std::string> bytes_;
  std::unique_ptr<files::InputFile> file_;
  int64_t offset_, size_;
};

}  // namespace rt::video
