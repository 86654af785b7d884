#include "sources.h"

#include <runtime/kit/files/json_depth.hpp>
#include <runtime/kit/images.hpp>
#include <runtime/kit/records/json.hpp>

#include "reshape.h"
#include "tables/splits.h"

namespace conversations {
namespace {

using nlohmann::json;

const std::vector<std::string> kOtherMedia{
    ".gif", ".bmp",  ".tif", ".tiff", ".avif", ".heic", ".jxl", ".ppm",  ".pgm", ".jp2",
    ".mp4", ".webm", ".mkv", ".mov",  ".avi",  ".wav",  ".mp3", ".flac", ".ogg"};

const std::vector<std::string> kRecordFields{"conversations", "messages"};
// A .json file whose first record has one of these fields holds samples, and not metadata.
const std::vector<std::string> kListFields{"conversations", "messages", "completion", "instruction",
                                           "texts"};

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
std::string part_named(const std::string& name, const rt::shards::Parts& parts) {
  const std::string lower = "." + rt::files::lower_case(name);
  std::string longest;
  for (const std::string& part : parts) {
    if (part.size() > longest.size() &&
        (lower.ends_with("." + part) || lower.ends_with("/" + part)))
      longest = part;
  }
  return longest;
}

Record parse_member(const rt::shards::Entry& entry, ParseOptions parsing,
                    std::vector<ImageFile>& found) {
  const auto stored = rt::chat::Data::parse(
      rt::files::check_json_depth(entry.read({"json"}, rt::records::kMaxRecordBytes), "it"));
  Record record = parse_record(reshaped(stored), parsing);
  rt::shards::Parts parts;
  for (const auto& [part, extent] : entry.parts) {
    if (rt::files::has_suffix("." + part, rt::images::kExtensions)) parts.push_back(part);
    if (part.ends_with(".json")) check_sidecar(entry, part);
    if (rt::files::has_suffix("." + part, kOtherMedia))
      rt::refuse("its .", part, " is not supported; convert it to JPEG, PNG or WebP, or remove it");
  }
  // If the record names the members, its order is used. Otherwise the order is 1.jpg, 2.jpg,
  // 10.jpg.
  std::ranges::sort(parts, {},
                    [](const std::string& part) { return std::pair(part.rfind('.'), part); });
  if (!record.images.empty() && record.images.size() != parts.size())
    rt::refuse("it names ", record.images.size(), " images, but the shard has ", parts.size(),
               " for it");
  rt::shards::Parts named;
  for (const std::string& name : record.images) named.push_back(part_named(name, parts));
  if (!std::ranges::all_of(named, &std::string::empty)) {
    if (!std::ranges::is_permutation(named, parts)) {
      const auto shown = [](const json& list) {
        return list.dump(-1, ' ', false, json::error_handler_t::replace).substr(0, 1000);
      };
      rt::refuse("its images ", shown(record.images), " match only some of its members ",
                 shown(parts), ", so their order is unknown; name each image as its member");
    }
    parts = named;
  }
  for (const std::string& part : parts) {
    const auto [offset, size] = entry.parts.at(part);
    if (size > rt::images::kMaxFileBytes)
      rt::refuse("its .", part, " has over ", rt::images::kMaxFileBytes, " bytes");
    found.push_back({"its ." + part, entry.shard, offset, size});
  }
  return record;
}

// Resolves a name in the row's record, which is that of an embedded file or else a path.
ImageFile file_named(const std::string& name, const std::shared_ptr<const tables::Row>& row,
                     const rt::files::Path& folder) {
  const tables::Embedded* file = row->find(name);
  if (file == nullptr) return {folder / name, folder / name};
  return {name, "", 0, std::ssize(file->bytes), file->number, {row, &file->bytes}};
}

Record parse_row(const std::shared_ptr<const tables::Row>& row, const rt::files::Path& folder,
                 ParseOptions parsing, std::vector<ImageFile>& found) {
  if (!row->damage.empty()) rt::refuse(row->damage);
  Record record = parse_record(reshaped(row->record), parsing);
  for (const rt::chat::Turn& turn : record.conversation.turns) {
    for (const rt::chat::Part& part : turn.parts) row->check_text(part.text);
  }
  for (const std::string& name : record.images) {
    if (found.emplace_back(file_named(name, row, folder)).size > rt::images::kMaxFileBytes)
      rt::refuse(name, " has over ", rt::images::kMaxFileBytes, " bytes");
  }
  return record;
}

std::string id_of(const rt::chat::Data& stored) {
  const bool has_id = stored.contains("id") && !stored.at("id").is_binary();
  return has_id ? rt::text(" (id ", stored.at("id"), ")") : "";
}

// Other files are allowed, since images may be stored beside the records.
bool may_hold_records(const rt::files::Path& file) {
  return rt::records::may_hold_records(file, kListFields);
}

}  // namespace

std::string ImageFile::read() const {
  if (bytes) return *bytes;
  return size < 0 ? rt::files::read(path, rt::images::kMaxFileBytes)
                  : rt::files::read(path, offset, size);
}

Sources::Sources(const rt::Options& given) : options(given) {
  std::vector<rt::files::Path> paths = rt::files::expand_paths(options);
  parquet_files = tables::take_files(options, paths, kListFields);
  for (const rt::files::Path& path : paths) {
    const std::vector<rt::shards::Shard> found = rt::shards::find(options, path, kListFields);
    shards.insert(shards.end(), found.begin(), found.end());
    if (!found.empty()) continue;
    const std::vector<rt::files::Path> here =
        rt::files::is_folder(path)
            ? rt::files::all_in_folder(path, {".json", ".jsonl", ".ndjson"}, may_hold_records)
            : std::vector{path};
    if (here.empty())
      options.refuse(
          "path", path.string(),
          " has no .json, .jsonl, .parquet or .tar file; convert other formats to JSON lines");
    lists.insert(lists.end(), here.begin(), here.end());
  }
}

void Sources::for_each(const std::function<void(Pending)>& visit) const {
  const auto image_folder = options.find<std::string>("image_folder");
  for (size_t file = 0; file < lists.size(); ++file) {
    const rt::files::Path& list = lists[file];
    const rt::files::Path folder = image_folder.value_or(list.parent_path());
    int64_t number = 0;
    rt::records::for_each_ordered_json(list, [&](const rt::chat::Data& stored, int64_t line) {
      visit({file, rt::text(list.string(), ":", line, ": record ", ++number, id_of(stored)),
             [=](ParseOptions parsing, std::vector<ImageFile>& found) {
               Record record = parse_record(reshaped(stored), parsing);
               for (const std::string& image : record.images)
                 found.push_back({folder / image, folder / image});
               return record;
             }});
    });
  }
  rt::shards::for_each_entry(
      options, shards, {{"json"}}, [&](size_t shard, const rt::shards::Entry& entry) {
        visit({lists.size() + shard, entry.name(), std::bind_front(parse_member, entry)});
      });
  tables::for_each_row(parquet_files, std::nullopt, [&](tables::Row read) {
    const auto row = std::make_shared<const tables::Row>(std::move(read));
    const rt::files::Path& path = parquet_files[row->file];
    int64_t bytes = 0;
    for (const tables::Embedded& file : row->embedded) bytes += std::ssize(file.bytes);
    visit({lists.size() + shards.size() + row->file,
           tables::row_name(path, row->number) + id_of(row->record),
           std::bind_front(parse_row, row, image_folder.value_or(path.parent_path())), bytes});
  });
}

}  // namespace conversations
