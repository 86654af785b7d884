#include "sources.h"

#include <runtime/kit/records/json.hpp>

#include "members.h"
#include "tables/splits.h"

namespace conversations {
namespace {

// A .json file whose first record has one of these fields holds samples, and not metadata.
const std::vector<std::string> kListFields{"conversations", "messages", "completion", "instruction",
                                           "texts"};

// `file_named` resolves a name in the record.
void find_media(const Record& record,
                const std::function<MediaFile(const std::string&)>& file_named, Media& found) {
  for (const std::string& name : record.images) found.images.push_back(file_named(name));
  for (const auto& [paths, is_frames, rate] : record.videos) {
    VideoFiles& video = found.videos.emplace_back(VideoFiles{{}, {{{}, is_frames, rate}}});
    for (const std::string& name : paths) video.files.push_back(file_named(name));
  }
}

MediaFile in_folder(const rt::files::Path& folder, const std::string& name) {
  const rt::files::Path path = rt::files::resolve(folder, name);
  return {{path, path}};
}

// A name in the row's record is that of an embedded file, or else a path.
Record parse_row(const std::shared_ptr<const tables::Row>& row, const rt::files::Path& folder,
                 ParseOptions parsing, Media& found) {
  if (!row->damage.empty()) rt::refuse(row->damage);
  Record record = parse_record(row->record, parsing);
  for (const rt::chat::Turn& turn : record.conversation.turns) {
    for (const rt::chat::Part& part : turn.parts) row->check_text(part.text);
  }
  const auto file_named = [&](const std::string& name) -> MediaFile {
    const tables::Embedded* file = row->find(name);
    if (file == nullptr) return in_folder(folder, name);
    if (std::ssize(file->bytes) > rt::images::kMaxFileBytes)
      rt::refuse(name, " has over ", rt::images::kMaxFileBytes, " bytes");
    return {{name, "", 0, std::ssize(file->bytes), {row, &file->bytes}}, file->number};
  };
  find_media(record, file_named, found);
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
    double fraction = 0;
    rt::records::for_each_ordered_json(
        list,
        [&](const rt::chat::Data& stored, int64_t line) {
          visit({file, rt::text(list.string(), ":", line, ": record ", ++number, id_of(stored)),
                 [=](ParseOptions parsing, Media& found) {
                   Record record = parse_record(stored, parsing);
                   find_media(record, std::bind_front(in_folder, folder), found);
                   return record;
                 },
                 0, fraction});
        },
        &fraction);
  }
  rt::shards::for_each_entry(
      options, shards, {{"json"}},
      [&](size_t shard, const rt::shards::Entry& entry) { visit(of_entry(shard, entry)); });
  tables::for_each_row(parquet_files, std::nullopt,
                       [&](tables::Row row) { visit(of_row(std::move(row))); });
}

Pending Sources::of_entry(size_t shard, const rt::shards::Entry& entry) const {
  return {lists.size() + shard, entry.name(), std::bind_front(parse_member, entry)};
}

Pending Sources::of_row(tables::Row read) const {
  const auto row = std::make_shared<const tables::Row>(std::move(read));
  const rt::files::Path& path = parquet_files[row->file];
  const rt::files::Path folder =
      options.find<std::string>("image_folder").value_or(path.parent_path());
  int64_t bytes = 0;
  for (const tables::Embedded& file : row->embedded) bytes += std::ssize(file.bytes);
  return {lists.size() + shards.size() + row->file,
          tables::row_name(path, row->number) + id_of(row->record),
          std::bind_front(parse_row, row, folder), bytes, row->fraction};
}

std::vector<rt::files::Path> Sources::files() const {
  std::vector<rt::files::Path> paths = lists;
  for (const rt::shards::Shard& shard : shards) paths.push_back(shard.path);
  paths.insert(paths.end(), parquet_files.begin(), parquet_files.end());
  return paths;
}

}  // namespace conversations
