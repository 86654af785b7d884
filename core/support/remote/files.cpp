#include "remote/files.h"

#include <algorithm>

#include "remote/objects.h"

namespace runtime::remote {

bool is_file(const fs::path& path) {
  if (is_s3(path)) return s3::head(plain_url(path)).has_value();
  return is_url(path) ? status_of(path).object.has_value() : fs::exists(path);
}

std::optional<std::vector<std::string>> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  if (is_url(folder)) {
    for (const auto& [name, object] :
         is_s3(folder) ? s3::list(plain_url(folder), s3::Depth::kOneLevel) : *entries_in(folder))
      names.push_back(name);
    return names.empty() ? std::nullopt : std::optional(names);
  }
  if (!fs::is_directory(folder)) return std::nullopt;
  for (const auto& entry : fs::directory_iterator(folder)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

std::string read_file(const fs::path& path, size_t limit) {
  if (!is_url(path)) return runtime::read_file(path, limit);
  if (is_s3(path)) {
    if (auto contents = s3::get(path, limit)) return std::move(contents->bytes);
    refuse("{}: cannot read it: there is no such object", path.string());
  }
  const int64_t size = object_at(path).size;
  if (std::cmp_greater(size, limit))
    refuse("{}: larger than the limit of {} bytes; is it the right file?", path.string(), limit);
  std::string contents(size, '\0');
  read_directly(path, 0, contents);
  return contents;
}

void write_file(const fs::path& path, std::string_view contents) {
  is_s3(path) ? static_cast<void>(s3::put(path, contents)) : runtime::write_file(path, contents);
}

Writer::Writer(const fs::path& path, int64_t size, int64_t start_bytes) {
  if (is_s3(path)) {
    upload_.emplace(path, size, start_bytes);
  } else {
    file_.emplace(path);
  }
}

void Writer::write(std::string_view bytes) {
  file_ ? file_->write(bytes) : upload_->write(bytes);
}

void Writer::rewrite_start(std::string_view bytes) {
  if (upload_) return upload_->rewrite_start(bytes);
  file_->seek(0);
  file_->write(bytes);
}

void Writer::finish() {
  file_ ? file_->sync() : upload_->finish();
}

}  // namespace runtime::remote
