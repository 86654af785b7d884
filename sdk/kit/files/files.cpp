#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <regex>
#include <set>
#include <span>
#include <sstream>

#include <runtime/kit/files.hpp>
#include <runtime/kit/files/file_types.hpp>
#include <runtime/kit/files/json_depth.hpp>

namespace rt::files {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxRangeNames = 1 << 20, kMaxRangeBytes = 1 << 28;
constexpr size_t kMaxPathBytes = 4096, kMaxJsonBytes = 1 << 29;

// As in a shell, * does not match a leading dot, which excludes macOS's ._ files.
std::vector<Path> matching(const Path& folder, const std::string& pattern) {
  std::vector<Path> found;
  for (const std::string& name : names_in(folder, /*with_hidden=*/true)) {
    if (fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) == 0) found.push_back(folder / name);
  }
  std::ranges::sort(found);
  return found;
}

// Datasets have millions of these files, and a stat for each would take minutes on network storage.
bool is_plain_file(const Path& path) {
  static const std::vector<std::string> plain = {".jpg", ".jpeg", ".png", ".webp",
                                                 ".npy", ".txt",  ".json"};
  return has_suffix(path, plain);
}

using FolderIds = std::set<std::pair<dev_t, ino_t>>;

// `seen` breaks symlink loops.
bool is_new_folder(const Path& path, FolderIds& seen) {
  const auto status = is_plain_file(path) ? std::nullopt : status_of(path);
  return status && S_ISDIR(status->st_mode) && seen.emplace(status->st_dev, status->st_ino).second;
}

void add_folder_tree(const Path& folder, FolderIds& seen, std::vector<Path>& folders) {
  if (!is_new_folder(folder, seen)) return;
  folders.push_back(folder);
  for (const Path& inner : matching(folder, "*")) add_folder_tree(inner, seen, folders);
}

// Expands one path component at a time, since a parent folder may have literal brackets in its
// name.
std::vector<Path> expand(const std::string& pattern) {
  // A URL's folders are taken as they are up to the first wildcard, since they may not be listable.
  const size_t wildcard = pattern.find_first_of("*?[");
  const size_t root = is_url(pattern) ? pattern.rfind('/', wildcard) + 1 : 0;
  if (is_url(pattern) && wildcard == std::string::npos)
    return std::vector<Path>(status_of(pattern) ? 1 : 0, pattern);
  std::vector<Path> found{pattern.substr(0, root > 0 ? root - 1 : 0)};
  const Path rest = pattern.substr(root);
  for (auto part = rest.begin(); part != rest.end(); ++part) {
    std::vector<Path> next;
    FolderIds seen;
    const bool is_remote_pattern =
        root > 0 && part->native().find_first_of("*?") != std::string::npos;
    for (const Path& folder : found) {
      if (*part == "**" && std::next(part) != rest.end()) {
        add_folder_tree(folder, seen, next);
      } else if (!is_remote_pattern && status_of(folder / *part)) {
        next.push_back(folder / *part);
      } else {
        std::ranges::copy(matching(folder, *part), std::back_inserter(next));
      }
    }
    found = std::move(next);
  }
  return found;
}

// Expands one pair of braces. Returns nothing for a descending range, or for more than `most`
// names.
std::vector<std::string> choices_of(const std::smatch& braces, int64_t most) {
  std::vector<std::string> choices;
  if (braces[1].matched) {
    const int64_t first = std::stoll(braces[1]), last = std::stoll(braces[2]);
    for (int64_t number = first; number <= last && last - first < most; ++number)
      choices.push_back(padded(number, braces.length(1)));
    return choices;
  }
  std::istringstream list(braces.str(3) + ',');
  for (std::string choice; std::getline(list, choice, ',');) choices.push_back(choice);
  if (choices.size() == 1) return {braces.str()};
  return std::ssize(choices) <= most ? choices : std::vector<std::string>();
}

// Finds a file with one of `suffixes` at any depth below `path`.
std::optional<Path> one_below(const Path& path, const std::vector<std::string>& suffixes,
                              FolderIds& seen) {
  if (!is_new_folder(path, seen)) return std::nullopt;
  for (const std::string& name : names_in(path)) {
    if (has_suffix(name, suffixes)) return path / name;
    if (auto found = one_below(path / name, suffixes, seen)) return found;
  }
  return std::nullopt;
}

}  // namespace

rt::Option path_option() {
  return rt::Option::path("path",
                          "A file, a folder, a glob, or a list of those. Each may be an s3:// or "
                          "hf://datasets/ URL")
      .list()
      .required();
}

std::vector<std::string> expand_ranges(const std::string& text) {
  static const std::regex range(R"(\{(\d{1,18})\.\.(\d{1,18})\}|\{([^{}]*)\})");
  if (text.size() > kMaxPathBytes)
    rt::refuse(text.substr(0, 100), "...: expected a path of at most ", kMaxPathBytes, " bytes");
  const std::vector<std::smatch> matches(std::sregex_iterator(text.begin(), text.end(), range), {});
  int64_t room = std::min(kMaxRangeNames, kMaxRangeBytes / (std::ssize(text) + 1));
  const int64_t most = room;
  std::vector<std::vector<std::string>> choices;
  for (const std::smatch& match : matches) {
    if (choices.emplace_back(choices_of(match, room)).empty())
      rt::refuse(text, ": expected ascending ranges, of at most ", most, " names in all");
    room /= std::ssize(choices.back());
  }
  std::vector<std::string> names{""};
  for (size_t i = 0; i < matches.size(); ++i) {
    std::vector<std::string> pieces = std::move(choices[i]), longer;
    for (std::string& piece : pieces) piece.insert(0, matches[i].prefix().str());
    for (std::string& name : names) {
      for (const std::string& piece : std::span(pieces).first(pieces.size() - 1))
        longer.push_back(name + piece);
      longer.push_back(std::move(name) + pieces.back());
    }
    names = std::move(longer);
  }
  const std::string tail = matches.empty() ? text : matches.back().suffix().str();
  for (std::string& name : names) name += tail;
  return names;
}

std::vector<Path> expand_paths(const rt::Options& options, const char* key,
                               const std::string& implied_suffix) try {
  std::vector<Path> paths;
  for (const std::string& listed : options.get<std::vector<std::string>>(key)) {
    const std::vector<std::string> names =
        !is_url(listed) && status_of(listed) ? std::vector{listed} : expand_ranges(listed);
    // One listing answers for all the names of a range.
    if (names.size() > 1 && is_url(listed)) names_in(Path(names[0]).parent_path());
    for (const std::string& wanted : names) {
      std::vector<Path> found = expand(wanted);
      if (found.empty() && !implied_suffix.empty()) found = expand(wanted + implied_suffix);
      if (found.empty()) options.refuse(key, wanted, " does not exist, and matches no file");
      paths.insert(paths.end(), found.begin(), found.end());
    }
  }
  if (paths.empty()) options.refuse(key, "got an empty list, expected at least one path");
  return paths;
} catch (const RefusedRequest& refusal) {
  options.refuse(key, refusal.what());
}

void refuse_as_listed_twice(const Path& path, const Path& first) {
  rt::refuse(path.string(), " is listed twice", first != path ? ", once as " + first.string() : "",
             ", so its samples would be repeated; list it once, or list a copy if that is meant");
}

std::vector<Path> in_folder(const Path& folder, const std::vector<std::string>& suffixes) {
  std::vector<Path> files = matching(folder, "*");
  std::erase_if(files, [&](const Path& file) { return !has_suffix(file, suffixes); });
  return files;
}

std::vector<Path> all_in_folder(const Path& folder, const std::vector<std::string>& suffixes,
                                const MayHoldSamples& may_hold_samples) {
  std::vector<Path> files, others;
  std::ranges::partition_copy(matching(folder, "*"), std::back_inserter(files),
                              std::back_inserter(others),
                              [&](const Path& file) { return has_suffix(file, suffixes); });
  if (files.empty() || others.empty()) return files;
  FolderIds seen;
  if (const auto own = status_of(folder)) seen.emplace(own->st_dev, own->st_ino);
  for (const Path& other : others) {
    const std::optional<Path> inner = one_below(other, suffixes, seen);
    const bool is_suspect = may_hold_samples ? may_hold_samples(other) : !is_metadata_file(other);
    if (!inner && (!is_suspect || is_folder(other))) continue;
    rt::refuse(other.string(), " may hold samples, but would be left out ",
               inner ? "as a subfolder, with " + inner->string() : "for its suffix",
               "; in place of its folder, name the files that are meant, with a list or a pattern "
               "such as ",
               (folder / "*").string(), files[0].extension().string());
  }
  // A caption is read with the file that it is named after.
  std::set<Path> captioned;
  for (const Path& file : files) captioned.insert({file.filename(), file.stem()});
  std::erase_if(others, [&](const Path& other) {
    return has_suffix(other, {".txt"}) && captioned.contains(other.stem());
  });
  if (others.empty()) return files;
  rt::log(folder.string(), ": taking ", files.size(), " of its ", files.size() + others.size(),
          " entries, and not those such as ", others[0].filename().string());
  return files;
}

std::vector<Path> find(const rt::Options& options, const std::vector<std::string>& suffixes,
                       const char* key, const MayHoldSamples& may_hold_samples) {
  std::vector<Path> files;
  for (const Path& path : expand_paths(options, key)) {
    const std::vector<Path> found =
        is_folder(path) ? all_in_folder(path, suffixes, may_hold_samples) : std::vector{path};
    files.insert(files.end(), found.begin(), found.end());
    if (!found.empty()) continue;
    std::string listed;
    for (const std::string& suffix : suffixes) listed += " " + suffix;
    options.refuse(key, "the folder ", path.string(), " has no file ending in:", listed);
  }
  return files;
}

std::string read(const Path& path, uintmax_t max_bytes) {
  const InputFile file(path);
  if (std::cmp_greater(file.size(), max_bytes))
    rt::refuse(path.string(), " has ", file.size(), " bytes, expected at most ", max_bytes);
  return file.read(0, file.size());
}

std::string read(const Path& path, int64_t offset, int64_t size) {
  std::string bytes;
  try {
    bytes = InputFile(path).read(offset, size);
  } catch (const rt::Error& error) {
    rt::fail(error.what());
  }
  if (std::ssize(bytes) < size) rt::fail(path.string(), " was cut short while it was in use");
  return bytes;
}

std::string read_json(const Path& path) {
  return check_json_depth(read(path, kMaxJsonBytes), path.string());
}

void write(const Path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  file << bytes;
  file.close();
  if (!file) rt::fail(path.string(), " cannot be written: ", std::strerror(errno));
}

void remove_matching(const Path& folder, const char* pattern) {
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (fnmatch(pattern, entry.path().filename().c_str(), FNM_EXTMATCH) == 0) fs::remove(entry);
  }
}

std::string padded(int64_t number, int64_t digits) {
  const std::string text = std::to_string(number);
  return std::string(std::max<int64_t>(0, digits - std::ssize(text)), '0') + text;
}

std::string lower_case(std::string text) {
  for (char& letter : text)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

bool has_suffix(const Path& path, const std::vector<std::string>& suffixes) {
  const std::string name = lower_case(path.filename().string());
  return std::ranges::any_of(suffixes, [&](const std::string& end) { return name.ends_with(end); });
}

}  // namespace rt::files
