#include "tables/splits.h"

#include <algorithm>
#include <map>
#include <regex>
#include <set>
#include <sstream>

#include <runtime/kit/files/file_types.hpp>
#include <runtime/kit/records/json.hpp>

#include "tables/parquet_file.h"

namespace tables {
namespace {

using rt::files::Path;
using Names = std::set<std::string>;

// A Parquet file, and what its path says about it.
struct Located {
  Path path;
  std::string split{};   // empty if the path names none
  std::string series{};  // NAME, of NAME-00000-of-00002.parquet
  int64_t series_files = 0;
};

// Returns train, validation or test for Hugging Face's synonyms of those, and else the word itself.
std::string standard_name(const std::string& word) {
  static const std::map<std::string, std::string> synonyms{
      {"training", "train"}, {"valid", "validation"}, {"val", "validation"}, {"dev", "validation"},
      {"testing", "test"},   {"eval", "test"},        {"evaluation", "test"}};
  const auto found = synonyms.find(word);
  return found != synonyms.end() ? found->second : word;
}

// Returns the split that the last such word in the name stands for, or an empty string.
std::string split_word_in(const std::string& name) {
  std::string letters = rt::files::lower_case(name), split;
  std::ranges::replace_if(letters, [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
  std::istringstream words(letters);
  for (std::string word; words >> word;) {
    word = standard_name(word);
    if (word == "train" || word == "validation" || word == "test") split = word;
  }
  return split;
}

// Only the folders below `root` can name a split.
Located locate(const Path& path, const Path& root) {
  static const std::regex numbered(R"((.+)-\d{5}-of-(\d{5}).*)");
  Located file{path};
  const std::string name = path.filename();
  if (std::smatch match; std::regex_match(name, match, numbered))
    file = {path, "", match[1], std::stoll(match[2])};
  const Path folders = rt::files::absolute(path).parent_path().lexically_relative(root);
  if (split_word_in(file.series).empty()) file.split = split_word_in(folders);
  if (file.split.empty()) file.split = file.series.empty() ? split_word_in(name) : file.series;
  return file;
}

std::string listed(const Names& splits) {
  std::string text;
  for (const std::string& split : splits) {
    if (text.size() < 300)
      text += (text.empty() ? "" : ", ") + (split.empty() ? "train (unnamed)" : split);
  }
  return text;
}

Names splits_of(const std::vector<Located>& files) {
  Names splits;
  for (const Located& file : files) splits.insert(file.split);
  return splits;
}

std::vector<Located> locate_all(const rt::Options& options, const std::vector<Path>& paths,
                                const Path& root) {
  std::vector<Located> files;
  files.reserve(paths.size());
  for (const Path& path : paths) files.push_back(locate(path, root));
  // A lone series such as part-00000-of-00002 is the whole dataset, and not a split named "part".
  const std::string first = files[0].split;
  if (splits_of(files).size() == 1 && split_word_in(first).empty() &&
      options.find<std::string>("split") != first) {
    for (Located& file : files) file.split.clear();
  }
  return files;
}

// Keeps the files of `wanted`, which joins names with +. A file of no named split counts as train.
void keep_split(const rt::Options& options, const std::string& wanted, const std::string& where,
                std::vector<Located>& files) {
  const Names present = splits_of(files);
  Names kept;
  std::istringstream names(wanted + "+");
  for (std::string name; std::getline(names, name, '+');) {
    Names found;
    for (const std::string& split : present) {
      if (standard_name(split.empty() ? "train" : split) == standard_name(name))
        found.insert(split);
    }
    // A dataset may have both dev and validation.
    if (found.contains(name) && name != "train") found = {name};
    if (found.empty() || found.size() - found.count("") > 1) {
      options.refuse("split", "there is no split \"", name, "\" in ", where,
                     "; set it to one of: ", listed(present));
    }
    kept.merge(found);
  }
  std::erase_if(files, [&](const Located& file) { return !kept.contains(file.split); });
  if (kept != present)
    rt::log(where, ": taking the split ", listed(kept), ", out of ", listed(present));
}

bool holds_other_samples(const Path& file, const std::vector<std::string>& record_fields) {
  return rt::files::has_suffix(file, {".jsonl", ".ndjson", ".tar", ".tgz", ".tar.gz"}) ||
         rt::records::is_list_with(file, record_fields);
}

// `seen` breaks symlink loops.
void find_below(const Path& folder, std::set<std::pair<dev_t, ino_t>>& seen,
                std::vector<Path>& found) {
  const auto status = rt::files::status_of(folder);
  if (!status || !S_ISDIR(status->st_mode) || !seen.emplace(status->st_dev, status->st_ino).second)
    return;
  std::vector<std::string> names = rt::files::names_in(folder);
  std::ranges::sort(names);
  for (const std::string& name : names) {
    // A stat for each of millions of images would take minutes on network storage.
    if (rt::files::has_suffix(name, {".jpg", ".jpeg", ".png", ".webp", ".txt", ".json"})) continue;
    // Spark names a folder of parts like a file.
    if (rt::files::has_suffix(name, kSuffixes) && !rt::files::is_folder(folder / name)) {
      found.push_back(folder / name);
    } else {
      find_below(folder / name, seen, found);
    }
  }
}

// A dataset card may assign files of any name to splits.
void check_card(const Path& folder) {
  constexpr int64_t kMaxCardBytes = 1 << 20;
  const Path card = folder / "README.md";
  if (!rt::files::is_file(card)) return;
  std::istringstream words(rt::files::InputFile(card).read(0, kMaxCardBytes));
  std::string word;
  if (!(words >> word) || word != "---") return;
  Names splits;
  while (words >> word && word != "---") {
    if (word == "split:" && words >> word) splits.insert(word);
  }
  if (splits.size() > 1) {
    rt::refuse(card.string(), " declares the splits ", listed(splits), ", but the files' names do ",
               "not tell them apart; in place of the folder, name the files that are meant");
  }
}

// Refuses a choice that may mix unrelated data, or leave some out.
void check_choice(const std::vector<Located>& files,
                  const std::vector<std::string>& record_fields) {
  const auto refuse = [](const auto&... parts) {
    rt::refuse(parts..., "; in place of the folder, name the files that are meant, with a list or ",
               "a pattern");
  };
  std::map<std::string, Path> folders;  // by split
  std::map<std::pair<Path, std::string>, int64_t> counts;
  for (const Located& file : files) {
    const Path folder = file.path.parent_path();
    if (const Path& first = folders.emplace(file.split, folder).first->second; first != folder)
      refuse(first.string(), " and ", folder.string(), " may be different subsets");
    ++counts[{folder, file.series}];
  }
  for (const Located& file : files) {
    if (file.split.empty() && folders.contains("train"))
      refuse(file.path.string(), " names no split, unlike the files of train");
    const int64_t count = counts[{file.path.parent_path(), file.series}];
    if (!file.series.empty() && count != file.series_files)
      refuse(file.path.string(), " is one of ", file.series_files, " files, but there are ", count);
  }
  for (const auto& [split, folder] : folders) {
    for (const std::string& name : rt::files::names_in(folder)) {
      if (rt::files::has_suffix(name, kSuffixes)) continue;
      const Path other = folder / name;
      if (holds_other_samples(other, record_fields) || rt::records::may_hold_records(other, {}) ||
          (name.find(".parquet.") != std::string::npos && !rt::files::is_metadata_file(other)))
        refuse(other.string(), " may hold samples, but would be left out for its suffix");
    }
  }
}

std::vector<Located> files_in(const rt::Options& options, const Path& folder,
                              const std::vector<std::string>& record_fields) {
  if (rt::files::is_folder(folder / ".nv-meta")) return {};
  for (const std::string& name : rt::files::names_in(folder)) {
    if (holds_other_samples(folder / name, record_fields)) return {};
  }
  std::set<std::pair<dev_t, ino_t>> seen;
  std::vector<Path> paths;
  find_below(folder, seen, paths);
  if (paths.empty()) return {};
  std::vector<Located> files = locate_all(options, paths, rt::files::absolute(folder));
  if (splits_of(files) == Names{""}) check_card(folder);
  keep_split(options, options.find<std::string>("split").value_or("train"), folder, files);
  check_choice(files, record_fields);
  return files;
}

// Files that are named directly need no data.split, unless they are of several splits.
std::set<Path> choose_named(const rt::Options& options, const std::vector<Path>& paths) {
  if (paths.empty()) return {};
  Path root = rt::files::absolute(paths[0]).parent_path();
  for (const Path& path : paths) {
    const Path whole = rt::files::absolute(path);
    while (std::ranges::mismatch(root, whole).in1 != root.end()) root = root.parent_path();
  }
  std::vector<Located> files = locate_all(options, paths, root);
  Names splits;
  for (const Located& file : files) splits.insert(file.split.empty() ? "train" : file.split);
  if (const auto wanted = options.find<std::string>("split")) {
    keep_split(options, *wanted, "the Parquet files of data.path", files);
  } else if (splits.size() > 1) {
    options.refuse("path", "it names Parquet files of the splits ", listed(splits),
                   "; choose one with data.split, or join several there with +");
  }
  std::set<Path> chosen;
  for (const Located& file : files) chosen.insert(file.path);
  return chosen;
}

}  // namespace

std::vector<Path> take_files(const rt::Options& options, std::vector<Path>& paths,
                             const std::vector<std::string>& record_fields) {
  std::vector<Path> named;
  std::ranges::copy_if(paths, std::back_inserter(named), [](const Path& path) {
    return !rt::files::has_suffix(path, {".tar", ".json", ".jsonl", ".ndjson", ".txt", ".gz",
                                         ".zst", ".bin", ".idx"}) &&
           rt::files::is_file(path) && is_parquet(path);
  });
  const std::set<Path> is_named(named.begin(), named.end()), chosen = choose_named(options, named);
  std::vector<Path> files, others;
  for (const Path& path : paths) {
    if (chosen.contains(path)) files.push_back(path);
    if (is_named.contains(path)) continue;
    const std::vector<Located> found = files_in(options, path, record_fields);
    for (const Located& file : found) files.push_back(file.path);
    if (found.empty()) others.push_back(path);
  }
  paths = std::move(others);
  return files;
}

std::vector<Path> choose_split(const rt::Options& options, std::vector<Path> paths,
                               const std::string& where) {
  if (paths.empty()) return paths;
  std::vector<Located> files;
  files.reserve(paths.size());
  for (const Path& path : paths) files.push_back({path, split_word_in(path.filename())});
  const Names splits = splits_of(files);
  const bool has_held_out = splits.contains("validation") || splits.contains("test");
  if (!options.has("split") && !(splits.contains("train") && has_held_out)) return paths;
  if (const auto unnamed = std::ranges::find(files, "", &Located::split);
      unnamed != files.end() && splits.contains("train")) {
    rt::refuse(unnamed->path.string(), " names no split, unlike other files of ", where,
               "; name the files that are meant with a list or a pattern, and without data.split");
  }
  keep_split(options, options.find<std::string>("split").value_or("train"), where, files);
  paths.clear();
  for (const Located& file : files) paths.push_back(file.path);
  return paths;
}

}  // namespace tables
