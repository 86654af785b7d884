#include "sources.h"

#include "files/nesting.h"
#include "pictures/pictures.h"
#include "records/json_records.h"

namespace conversations {
namespace {

using nlohmann::json;

const std::vector<std::string> kOtherMedia{
    ".gif", ".bmp",  ".tif", ".tiff", ".avif", ".heic", ".jxl", ".ppm",  ".pgm", ".jp2",
    ".mp4", ".webm", ".mkv", ".mov",  ".avi",  ".wav",  ".mp3", ".flac", ".ogg"};

Record parse_member(const shards::Entry& entry, Reading reading, std::vector<PictureFile>& found) {
  const json stored =
      json::parse(files::if_shallow(entry.read({"json"}, records::kMaxRecordBytes), "it"));
  Record record = parse_record(stored, reading);
  shards::Parts parts;
  for (const auto& [part, extent] : entry.parts) {
    if (files::has_ending("." + part, pictures::kEndings)) parts.push_back(part);
    if (files::has_ending("." + part, kOtherMedia))
      rt::refuse("its .", part, " is not supported; convert it to JPEG, PNG or WebP, or remove it");
  }
  // The order is the record's if it names the members, and else 1.jpg, 2.jpg, 10.jpg.
  std::ranges::sort(parts, {},
                    [](const std::string& part) { return std::pair(part.rfind('.'), part); });
  if (!record.pictures.empty() && record.pictures.size() != parts.size())
    rt::refuse("it names ", record.pictures.size(), " images, but the shard has ", parts.size(),
               " for it");
  shards::Parts named;
  for (const std::string& name : record.pictures) {
    const std::string lower = files::lower_case(name);
    named.push_back(entry.parts.contains(lower) ? lower : lower.substr(lower.find('.') + 1));
  }
  if (!named.empty() && std::ranges::is_permutation(named, parts)) parts = named;
  for (const std::string& part : parts) {
    const auto [offset, size] = entry.parts.at(part);
    if (size > pictures::kMaxFileBytes)
      rt::refuse("its .", part, " has over ", pictures::kMaxFileBytes, " bytes");
    found.push_back({"its ." + part, entry.shard, offset, size});
  }
  return record;
}

// Images may lie beside the records.
bool may_hold_records(const files::Path& file) {
  return files::has_ending(file, {".parquet", ".arrow", ".json.gz", ".jsonl.gz", ".jsonl.zst"});
}

}  // namespace

std::string PictureFile::read() const {
  return size < 0 ? files::read(path, pictures::kMaxFileBytes) : files::read(path, offset, size);
}

Sources::Sources(const rt::Options& given) : options(given) {
  for (const files::Path& path : files::named(options)) {
    const std::vector<shards::Shard> found = shards::find(options, path);
    shards.insert(shards.end(), found.begin(), found.end());
    if (!found.empty()) continue;
    const std::vector<files::Path> here =
        files::is_folder(path)
            ? files::all_in_folder(path, {".json", ".jsonl", ".ndjson"}, may_hold_records)
            : std::vector{path};
    if (here.empty())
      options.refuse(
          "path", path.string(),
          " has no .json, .jsonl or .tar file; convert Parquet and other formats to JSON lines");
    lists.insert(lists.end(), here.begin(), here.end());
  }
}

void Sources::for_each(const std::function<void(Pending)>& visit) const {
  for (size_t file = 0; file < lists.size(); ++file) {
    const files::Path& list = lists[file];
    const files::Path folder =
        options.find<std::string>("image_folder").value_or(list.parent_path());
    int64_t number = 0;
    records::for_each_json(list, [&](const json& stored, int64_t line) {
      const std::string id = stored.contains("id") ? rt::text(" (id ", stored.at("id"), ")") : "";
      visit({file, rt::text(list.string(), ":", line, ": record ", ++number, id),
             [=](Reading reading, std::vector<PictureFile>& found) {
               Record record = parse_record(stored, reading);
               for (const std::string& picture : record.pictures)
                 found.push_back({folder / picture, folder / picture});
               return record;
             }});
    });
  }
  shards::for_each_entry(
      options, shards, {{"json"}}, [&](size_t shard, const shards::Entry& entry) {
        visit({lists.size() + shard, entry.name(), std::bind_front(parse_member, entry)});
      });
}

}  // namespace conversations
