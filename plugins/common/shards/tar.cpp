#include <archive.h>
#include <archive_entry.h>

#include "shards/shards.h"

namespace shards {
namespace {

constexpr int64_t kBlockBytes = 512;
// A member's last block, the end mark, and up to a record of 20 blocks; or of tar's largest.
constexpr int64_t kUsualPaddingBytes = 23 * kBlockBytes, kMaxPaddingBytes = 4099 * kBlockBytes;

std::string plain_name(const char* stored) {
  std::string_view name = stored != nullptr ? stored : "";
  while (name.starts_with("./")) name.remove_prefix(2);
  return std::string(name);
}

}  // namespace

std::map<std::string, Extent> list_members(const files::Path& tar) {
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  const auto refuse = [&](const auto&... reason) { rt::refuse(tar.string(), ": ", reason...); };
  const auto cause = [&] {
    const char* text = archive_error_string(reader.get());
    return text != nullptr ? text : "no reason given";
  };
  archive_read_support_format_tar(reader.get());
  if (archive_read_open_filename(reader.get(), tar.c_str(), 16 * kBlockBytes) != ARCHIVE_OK) {
    refuse(
        "it is no plain tar file (", cause(),
        "). Shards are read in place, so a compressed one must be unpacked first, as with gunzip");
  }

  std::map<std::string, Extent> members;
  std::string name;
  int64_t end = 0;
  archive_entry* entry = nullptr;
  // A warning is about a name that the locale cannot show; its bytes serve as well.
  for (int status = 0; (status = archive_read_next_header(reader.get(), &entry)) != ARCHIVE_EOF;) {
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
      refuse("it is damaged or cut short after \"", name, "\" (", cause(), "); copy it again");
    name = plain_name(archive_entry_pathname(entry));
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
  const int64_t rest = static_cast<int64_t>(file_size(tar)) - end;
  if (rest < kBlockBytes) refuse("it is cut short at \"", name, "\"; copy it again");
  const std::string padding = files::read(tar, end, std::min(rest, kMaxPaddingBytes));
  if (rest > kMaxPaddingBytes ||
      padding.find_first_not_of('\0', kBlockBytes) != std::string::npos) {
    refuse("it ends after \"", name, "\", but ", rest,
           " bytes follow, as in an unfinished copy or in tars joined with cat; copy or pack it "
           "again");
  }
  if (rest > kUsualPaddingBytes)
    rt::warn(tar.string(), " ends in ", rest, " zeros after \"", name,
             "\"; is it an unfinished copy?");
  return members;
}

}  // namespace shards
