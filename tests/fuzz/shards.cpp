// An input with a NUL byte is a tar. Others are Energon's split.yaml, with its ranges of names.
#include <runtime/kit/shards/streaming.hpp>

#include "plugin_host.h"

namespace {

// A header whose checksum is wrong would end nearly every input at once.
std::string with_checksums(std::string tar) {
  constexpr size_t kBlock = 512, kChecksumAt = 148, kMagicAt = 257;
  for (size_t at = 0; at + kBlock <= tar.size(); at += kBlock) {
    if (tar.compare(at + kMagicAt, 5, "ustar") != 0) continue;
    tar.replace(at + kChecksumAt, 8, 8, ' ');
    unsigned sum = 0;
    for (const unsigned char byte : std::string_view(tar).substr(at, kBlock)) sum += byte;
    std::snprintf(&tar[at + kChecksumAt], 8, "%06o", sum);
  }
  return tar;
}

void read_tar(std::string_view input) {
  const auto visit = [&](size_t /*shard*/, const rt::shards::Entry& entry) {
    for (const auto& [part, extent] : entry.parts) {
      fuzz::require(extent.offset >= 0 && extent.size >= 0 &&
                        extent.offset + extent.size <= std::ssize(input),
                    "a member lies in its tar");
    }
  };
  fuzz::file_with("a.tar", with_checksums(std::string(input)));
  fuzz::accepts<rt::Error>("a.tar", [&] {
    rt::shards::for_each_entry(fuzz::kOptions, {{"a.tar"}}, {{"json"}, {"png", "jpg"}}, visit);
  });
  fuzz::accepts<rt::Error>("a.tar", [&] {
    for (std::optional<int64_t> start = 0; start;) {
      const auto [entries, next] =
          rt::shards::EntryReader({"a.tar"}, {{"json"}, {"png", "jpg"}}, *start).next(1, 1);
      for (const rt::shards::Entry& entry : entries) visit(0, entry);
      fuzz::require(!next || next > start, "a run moves on");
      start = next;
    }
  });
}

void read_split(std::string_view input) {
  for (const char* shard : {"set/s-08.tar", "set/s-09.tar"}) fuzz::file_with(shard, "");
  fuzz::file_with("set/.nv-meta/split.yaml", input);
  fuzz::accepts<rt::Error>("split.yaml", [] { rt::shards::find(fuzz::kOptions, "set"); });
}

}  // namespace

void fuzz::try_input(std::string_view input) {
  input.find('\0') != std::string_view::npos ? read_tar(input) : read_split(input);
}
