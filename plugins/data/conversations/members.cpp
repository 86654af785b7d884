#include "members.h"

#include <runtime/kit/files/json_depth.hpp>
#include <runtime/kit/records/json.hpp>

namespace conversations {
namespace {

using nlohmann::json;
using rt::shards::Parts;

const std::vector<std::string> kOtherMedia{".gif",  ".bmp", ".tif", ".tiff", ".avif",
                                           ".heic", ".jxl", ".ppm", ".pgm",  ".jp2",
                                           ".avi",  ".wav", ".mp3", ".flac", ".ogg"};

const std::vector<std::string> kRecordFields{"conversations", "messages"};

// An additional JSON member counts as metadata, unless it holds a conversation.
void check_sidecar(const rt::shards::Entry& entry, const std::string& part) {
  const json stored = json::parse(
      rt::files::check_json_depth(entry.read({part}, rt::records::kMaxRecordBytes), "its ." + part),
      nullptr, /*allow_exceptions=*/false);
  const bool has_turns =
      stored.is_array()
          ? !stored.empty() && (stored[0].contains("from") || stored[0].contains("role"))
          : std::ranges::any_of(kRecordFields, [&](const std::string& field) {
              return stored.contains(field) && stored.at(field).is_array();
            });
  if (has_turns) {
    rt::refuse("its .", part,
               " is a conversation too; rename it, so that no key is another key and a dot");
  }
}

// Returns the longest part that `name` equals or ends in, after a dot or a slash. The result is
// empty if there is none.
std::string part_named(const std::string& name, const Parts& parts) {
  const std::string lower = "." + rt::files::lower_case(name);
  std::string longest;
  for (const std::string& part : parts) {
    if (part.size() > longest.size() &&
        (lower.ends_with("." + part) || lower.ends_with("/" + part)))
      longest = part;
  }
  return longest;
}

// If the record names the members, its order is used. Otherwise the order is 1.jpg, 2.jpg, 10.jpg.
Parts in_order(Parts parts, const std::vector<std::string>& names, const char* noun) {
  std::ranges::sort(parts, {},
                    [](const std::string& part) { return std::pair(part.rfind('.'), part); });
  if (!names.empty() && names.size() != parts.size())
    rt::refuse("it names ", names.size(), " ", noun, "s, but the shard has ", parts.size(),
               " for it");
  Parts named;
  for (const std::string& name : names) named.push_back(part_named(name, parts));
  if (std::ranges::all_of(named, &std::string::empty)) return parts;
  if (!std::ranges::is_permutation(named, parts)) {
    const auto shown = [](const json& list) {
      return list.dump(-1, ' ', false, json::error_handler_t::replace).substr(0, 1000);
    };
    rt::refuse("its ", noun, "s ", shown(names), " match only some of its members ", shown(parts),
               ", so their order is unknown; name each ", noun, " as its member");
  }
  return named;
}

MediaFile member_file(const rt::shards::Entry& entry, const std::string& part) {
  const auto [offset, size] = entry.parts.at(part);
  if (size > rt::images::kMaxFileBytes &&
      rt::files::has_suffix("." + part, rt::images::kExtensions))
    rt::refuse("its .", part, " has over ", rt::images::kMaxFileBytes, " bytes");
  return {{"its ." + part, entry.shard, offset, size}};
}

}  // namespace

Record parse_member(const rt::shards::Entry& entry, ParseOptions parsing, Media& found) {
  const auto stored = rt::chat::Data::parse(rt::files::check_json_depth(
      entry.read({"json"}, rt::records::kMaxRecordBytes), "it", rt::files::kMaxOrderedKeys));
  Record record = parse_record(stored, parsing);
  Parts images, videos;
  for (const auto& [part, extent] : entry.parts) {
    if (rt::files::has_suffix("." + part, rt::images::kExtensions)) images.push_back(part);
    if (rt::files::has_suffix("." + part, rt::video::kExtensions)) videos.push_back(part);
    if (part.ends_with(".json")) check_sidecar(entry, part);
    if (rt::files::has_suffix("." + part, kOtherMedia))
      rt::refuse("its .", part,
                 " is not supported; convert it to JPEG, PNG, WebP or MP4, or remove it");
  }

  std::vector<std::string> file_names;
  for (const rt::chat::VideoName& video : record.videos) {
    if (!video.is_frames) file_names.push_back(video.paths[0]);
  }
  videos = in_order(videos, file_names, "video");
  auto next = videos.begin();
  std::set<std::string> frames;
  for (const auto& [paths, is_frames, rate] : record.videos) {
    VideoFiles& video = found.videos.emplace_back(VideoFiles{{}, {{{}, is_frames, rate}}});
    for (const std::string& name : paths) {
      const std::string part = is_frames ? part_named(name, images) : *next++;
      if (part.empty())
        rt::refuse("its frame ", name.substr(0, 1000),
                   " is not among its members; name each frame as its member");
      if (is_frames) frames.insert(part);
      video.files.push_back(member_file(entry, part));
    }
  }
  for (; next != videos.end(); ++next) found.videos.push_back({{member_file(entry, *next)}, {}});

  std::erase_if(images, [&](const std::string& part) { return frames.contains(part); });
  for (const std::string& part : in_order(images, record.images, "image"))
    found.images.push_back(member_file(entry, part));
  return record;
}

}  // namespace conversations
