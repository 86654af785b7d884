#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <exception>

#include <runtime/kit/files/file_types.hpp>
#include <runtime/kit/shards.hpp>

namespace rt::shards {
namespace {

constexpr int64_t kBlockBytes = 512;
constexpr size_t kMaxNameBytes = 4096;
// This covers a member's last block, the end-of-archive marker, and the rest of a 20-block record.
constexpr int64_t kMaxPaddingBytes = 23 * kBlockBytes;

// Feeds libarchive from a file whose reads are retried. An exception is stored until libarchive
// returns.
struct FileSource {
  static la_ssize_t read(archive* /*reader*/, void* self, const void** bytes) {
    FileSource& input = *static_cast<FileSource*>(self);
    try {
      *bytes = input.buffer.data();
      const int64_t count =
          input.file.read_into(input.buffer.data(), input.offset, input.buffer.size());
      input.offset += count;
      return count;
    } catch (...) {
      input.failure = std::current_exception();
      return ARCHIVE_FATAL;
    }
  }

  static la_int64_t skip(archive* /*reader*/, void* self, la_int64_t wanted) {
    FileSource& input = *static_cast<FileSource*>(self);
    const int64_t count = std::clamp<int64_t>(input.file.size() - input.offset, 0, wanted);
    input.offset += count;
    return count;
  }

  files::InputFile file;
  int64_t offset = 0;
  std::array<char, 16 * kBlockBytes> buffer{};
  std::exception_ptr failure{};
};

}  // namespace

std::string plain_name(std::string_view name) {
  while (name.starts_with("./")) name.remove_prefix(2);
  return std::string(name);
}

std::map<std::string, Extent> list_members(const files::Path& tar) {
  FileSource input{files::InputFile(tar)};
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  const auto refuse = [&](const auto&... reason) {
    if (input.failure) std::rethrow_exception(input.failure);
    rt::refuse(tar.string(), ": ", reason...);
  };
  const auto cause = [&] {
    const char* text = archive_error_string(reader.get());
    return text != nullptr ? text : "no reason given";
  };
  archive_read_support_format_tar(reader.get());
  if (archive_read_open2(reader.get(), &input, nullptr, FileSource::read, FileSource::skip,
                         nullptr) != ARCHIVE_OK) {
    const auto format = input.failure ? std::nullopt : files::describe_non_text(input.file);
    if (format && !format->starts_with("a tar"))
      refuse("shards are read in place, so they must be unpacked tar files, but it is ", *format);
    refuse("it is damaged, cut short or not a tar file (", cause(), "); copy it again");
  }

  std::map<std::string, Extent> members;
  std::string name;
  int64_t end = 0;
  archive_entry* entry = nullptr;
  // A warning only means that the locale cannot show a name, whose bytes are still usable.
  for (int status = 0; (status = archive_read_next_header(reader.get(), &entry)) != ARCHIVE_EOF;) {
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
      refuse("it is damaged or cut short after \"", name, "\" (", cause(), "); copy it again");
    const char* stored = archive_entry_pathname(entry);
    if (stored == nullptr || std::strlen(stored) > kMaxNameBytes) {
      refuse("the name after \"", name, "\" cannot be read, or has over ", kMaxNameBytes,
             " bytes; pack it again");
    }
    name = plain_name(stored);
    Extent extent{archive_filter_bytes(reader.get(), 0), archive_entry_size(entry)};
    end = extent.offset + extent.size;
    if (archive_entry_filetype(entry) == AE_IFDIR) continue;
    if (archive_entry_filetype(entry) == AE_IFLNK)
      refuse(name, " is a symbolic link; pack the shard again with tar --dereference");
    if (archive_entry_sparse_count(entry) > 0)
      refuse(name, " is stored as a sparse file; pack the shard again without --sparse");
    if (const char* target = archive_entry_hardlink(entry)) {
      const auto same = members.find(plain_name(target));
      if (same == members.end()) refuse(name, " is a link to ", target, ", which it lacks");
      extent = same->second;
    }
    if (!members.emplace(name, extent).second)
      refuse("it holds ", name, " twice; pack it again with each name once");
  }
  // Any zero block ends a tar, so a hole or a second tar would hide samples.
  const int64_t rest = input.file.size() - end;
  if (rest < kBlockBytes) refuse("it is cut short at \"", name, "\"; copy it again");
  const std::string padding = input.file.read(end, std::min(rest, kMaxPaddingBytes));
  if (rest > kMaxPaddingBytes ||
      padding.find_first_not_of('\0', kBlockBytes) != std::string::npos) {
    refuse("it ends after \"", name, "\", but ", rest,
           " bytes follow, as in an unfinished copy or in tars joined with cat; copy it again, or "
           "pack it with tar's default blocking factor");
  }
  if (input.failure) std::rethrow_exception(input.failure);
  return members;
}

}  // namespace rt::shards
