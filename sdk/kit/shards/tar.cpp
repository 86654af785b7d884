#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <exception>

#include <runtime/kit/files/file_types.hpp>

#include "members.h"

namespace rt::shards {
namespace {

constexpr int64_t kBlockBytes = 512;
constexpr size_t kMaxNameBytes = 4096;
// This covers a member's last block, the end-of-archive marker, and the rest of a 20-block record.
constexpr int64_t kMaxPaddingBytes = 23 * kBlockBytes;

const char* cause_in(archive* reader) {
  const char* text = archive_error_string(reader);
  return text != nullptr ? text : "no reason given";
}

}  // namespace

// Feeds libarchive from a file whose reads are retried. An exception is stored until libarchive
// returns.
struct MemberReader::Source {
  static la_ssize_t read(archive* /*reader*/, void* self, const void** bytes) {
    Source& input = *static_cast<Source*>(self);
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
    Source& input = *static_cast<Source*>(self);
    const int64_t count = std::clamp<int64_t>(input.file.size() - input.offset, 0, wanted);
    input.offset += count;
    return count;
  }

  files::InputFile file;
  int64_t offset = 0;
  std::array<char, 16 * kBlockBytes> buffer{};
  std::exception_ptr failure{};
};

void MemberReader::refuse_tar(const auto&... reason) const {
  if (source_->failure) std::rethrow_exception(source_->failure);
  rt::refuse(source_->file.path().string(), ": ", reason...);
}

MemberReader::MemberReader(const files::Path& tar, int64_t offset)
    : source_(new Source{files::InputFile(tar), offset}),
      reader_(archive_read_new(), archive_read_free),
      first_(offset),
      end_(offset) {
  archive_read_support_format_tar(reader_.get());
  if (archive_read_open2(reader_.get(), source_.get(), nullptr, Source::read, Source::skip,
                         nullptr) == ARCHIVE_OK)
    return;
  const auto format = source_->failure ? std::nullopt : files::describe_non_text(source_->file);
  if (format && !format->starts_with("a tar"))
    refuse_tar("shards are read in place, so they must be unpacked tar files, but it is ", *format);
  refuse_tar("it is damaged, cut short or not a tar file (", cause_in(reader_.get()),
             "); copy it again");
}

MemberReader::~MemberReader() = default;

std::optional<Member> MemberReader::next() {
  archive_entry* entry = nullptr;
  // A warning only means that the locale cannot show a name, whose bytes are still usable.
  for (int status = 0; (status = archive_read_next_header(reader_.get(), &entry)) != ARCHIVE_EOF;) {
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) {
      refuse_tar("it is damaged or cut short after \"", name_, "\" (", cause_in(reader_.get()),
                 "); copy it again");
    }
    const char* stored = archive_entry_pathname(entry);
    if (stored == nullptr || std::strlen(stored) > kMaxNameBytes) {
      refuse_tar("the name after \"", name_, "\" cannot be read, or has over ", kMaxNameBytes,
                 " bytes; pack it again");
    }
    name_ = plain_name(stored);
    const Extent extent{first_ + archive_filter_bytes(reader_.get(), 0), archive_entry_size(entry)};
    end_ = extent.offset + extent.size;
    if (archive_entry_filetype(entry) == AE_IFDIR) continue;
    if (archive_entry_filetype(entry) == AE_IFLNK)
      refuse_tar(name_, " is a symbolic link; pack the shard again with tar --dereference");
    if (archive_entry_sparse_count(entry) > 0)
      refuse_tar(name_, " is stored as a sparse file; pack the shard again without --sparse");
    const char* target = archive_entry_hardlink(entry);
    return Member{name_, extent, first_ + archive_read_header_position(reader_.get()),
                  target != nullptr ? target : ""};
  }
  check_end();
  return std::nullopt;
}

// Any zero block ends a tar, so a hole or a second tar would hide samples.
void MemberReader::check_end() const {
  const int64_t rest = source_->file.size() - end_;
  if (rest < kBlockBytes) refuse_tar("it is cut short at \"", name_, "\"; copy it again");
  const std::string padding = source_->file.read(end_, std::min(rest, kMaxPaddingBytes));
  if (rest > kMaxPaddingBytes ||
      padding.find_first_not_of('\0', kBlockBytes) != std::string::npos) {
    refuse_tar(
        "it ends after \"", name_, "\", but ", rest,
        " bytes follow, as in an unfinished copy or in tars joined with cat; copy it again, or "
        "pack it with tar's default blocking factor");
  }
  if (source_->failure) std::rethrow_exception(source_->failure);
}

void MemberReader::add(const Member& member, Members& members,
                       const std::function<const Members&()>& earlier) const {
  Extent extent = member.extent;
  if (!member.link_target.empty()) {
    const std::string target = plain_name(member.link_target);
    const Members& known = members.contains(target) || !earlier ? members : earlier();
    if (!known.contains(target))
      refuse_tar(member.name, " is a link to ", member.link_target, ", which it lacks");
    extent = known.at(target);
  }
  if (!members.emplace(member.name, extent).second)
    refuse_tar("it holds ", member.name, " twice; pack it again with each name once");
}

std::string plain_name(std::string_view name) {
  while (name.starts_with("./")) name.remove_prefix(2);
  return std::string(name);
}

std::map<std::string, Extent> list_members(const files::Path& tar) {
  MemberReader reader(tar, 0);
  Members members;
  while (const std::optional<Member> member = reader.next()) reader.add(*member, members);
  return members;
}

}  // namespace rt::shards
