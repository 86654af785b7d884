#include "sources.h"

#include <algorithm>
#include <array>
#include <set>

#include <runtime/kit/compression.hpp>
#include <runtime/kit/files/file_types.hpp>
#include <runtime/kit/records/json.hpp>
#include <runtime/kit/records/streaming.hpp>
#include <runtime/kit/tokenizers/text.hpp>

#include "tables/splits.h"

namespace text {
namespace {

using rt::files::has_suffix;
using rt::files::Path;

std::vector<std::string> suffixes_in_folders() {
  std::vector<std::string> suffixes{".txt", ".jsonl", ".ndjson", ".bin"};
  for (const std::string plain : {".txt", ".jsonl", ".ndjson", ".json"}) {
    for (const std::string& packed : rt::compression::kSuffixes) suffixes.push_back(plain + packed);
  }
  return suffixes;
}

// Such as readme.txt and LICENSE-MIT.txt, but not license-to-kill.txt.
bool is_notice(const Path& file) {
  const std::string stem = file.stem();
  return has_suffix(file, {".txt"}) &&
         std::ranges::any_of(std::array{"README", "LICENSE", "LICENCE"}, [&](const char* name) {
           return stem.starts_with(name) ||
                  rt::files::lower_case(stem) == rt::files::lower_case(name);
         });
}

std::vector<Path> files_in(const rt::Options& options, const Path& folder,
                           const std::string& column) {
  const auto may_hold_text = [&](const Path& file) {
    if (has_suffix(file, {".idx"}))
      return !rt::files::is_file(Path(file).replace_extension(".bin")) && is_megatron_index(file);
    return !rt::files::is_metadata_file(file) || rt::records::is_list_with(file, {column});
  };
  std::vector<Path> files = rt::files::all_in_folder(folder, suffixes_in_folders(), may_hold_text);
  if (const auto notice = std::ranges::find_if(files, is_notice); notice != files.end())
    rt::log(folder.string(), ": leaving out notices, such as ", notice->filename().string());
  std::erase_if(files, is_notice);
  if (files.empty()) {
    options.refuse("path", folder.string(),
                   " has no .txt, .jsonl, .parquet or .bin file; name other files with a pattern");
  }
  return files;
}

Format format_of(const Path& file) {
  const Path plain = rt::compression::plain_name(file);
  if (has_suffix(plain, {".jsonl", ".ndjson", ".json"})) return Format::kJsonLines;
  if (has_suffix(plain, {".csv", ".tsv"}))
    rt::refuse(file.string(), ": got a table, expected text; convert it to JSON lines or Parquet");
  return has_suffix(file, {".bin"}) ? Format::kMegatron : Format::kPlain;
}

}  // namespace

Sources::Sources(const rt::Options& options)
    : column(options.get<std::string>("column")),
      // A shell passes "\n" on as two characters.
      separator(rt::tokenizers::replace_all(options.find<std::string>("separator").value_or(""),
                                            "\\n", "\n")) {
  if (options.has("separator") && (separator.empty() || separator.size() > kMaxSeparatorBytes ||
                                   separator.find('\r') != std::string::npos))
    options.refuse("separator", "expected 1 to ", kMaxSeparatorBytes,
                   R"( bytes, with "\n" for a line ending)");
  // Megatron names a pair of files without their suffixes.
  std::vector<Path> paths = rt::files::expand_paths(options, "path", ".bin");
  // A folder of plain text is not searched for Parquet files, which would leave its text out.
  std::vector<Path> plain_folders;
  const auto has_plain_text = [&](const Path& path) {
    return rt::files::is_folder(path) &&
           !std::ranges::all_of(rt::files::in_folder(path, suffixes_in_folders()), is_notice);
  };
  std::ranges::copy_if(paths, std::back_inserter(plain_folders), has_plain_text);
  std::erase_if(paths, has_plain_text);
  files = tables::take_files(options, paths, {column});
  formats.assign(files.size(), Format::kParquet);
  paths.insert(paths.end(), plain_folders.begin(), plain_folders.end());

  std::vector<Path> named;
  const std::set<Path> listed(paths.begin(), paths.end());
  for (const Path& path : paths) {
    if (rt::files::is_folder(path)) {
      std::ranges::copy(tables::choose_split(options, files_in(options, path, column), path),
                        std::back_inserter(files));
    } else if (!has_suffix(path, {".idx"})) {
      named.push_back(path);
    } else if (const Path bin = Path(path).replace_extension(".bin"); !listed.contains(bin)) {
      named.push_back(bin);
    }
  }
  if (options.has("split")) named = tables::choose_split(options, named, "data.path");
  files.insert(files.end(), named.begin(), named.end());
  while (formats.size() < files.size()) formats.push_back(format_of(files[formats.size()]));
  for (size_t file = 0; file < formats.size(); ++file) {
    if (formats[file] == Format::kMegatron && rt::files::is_file(index_beside(files[file])))
      files.push_back(index_beside(files[file]));
  }
}

std::vector<tables::Part> Sources::parts() const {
  const int64_t bytes = rt::records::shard_bytes_for(files);
  const int64_t group_bytes =
      formats.front() == Format::kParquet ? tables::group_bytes_of(files.front()) : 0;
  std::vector<tables::Part> parts;
  for (size_t file = 0; file < formats.size(); ++file) {
    const bool is_packed = has_suffix(files[file], rt::compression::kSuffixes);
    tables::add_parts(parts, file, is_packed ? 0 : rt::records::size_of(files[file]),
                      std::max(bytes, formats[file] == Format::kParquet ? group_bytes : 0));
  }
  return parts;
}

std::unique_ptr<DocumentReader> Sources::open(const tables::Part& part, int64_t start,
                                              bool is_seekable) const {
  const Reading reading{files.at(part.file), part, start, is_seekable};
  switch (formats.at(part.file)) {
    case Format::kPlain:
      return read_plain_text(reading, separator);
    case Format::kJsonLines:
      return read_json_lines(reading);
    case Format::kParquet:
      return read_parquet(reading, column);
    default:
      return read_megatron(reading);
  }
}

}  // namespace text
