#include "files/files.h"

#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <regex>
#include <set>
#include <span>

#include "files/nesting.h"

namespace files {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxRangeNames = 1 << 20, kMaxRangeBytes = 1 << 28;
constexpr size_t kMaxPathBytes = 4096, kMaxJsonBytes = 1 << 29;

// A name that is too long, or a loop of links, is not there either.
bool is_there(const Path& path) {
  std::error_code unreachable;
  return fs::exists(path, unreachable);
}

// As in a shell, * does not match a leading dot, which keeps out macOS's ._ companions.
std::vector<Path> matching(const Path& folder, const std::string& pattern) {
  std::vector<Path> found;
  std::error_code not_a_folder;
  for (const auto& entry : fs::directory_iterator(folder, not_a_folder)) {
    if (fnmatch(pattern.c_str(), entry.path().filename().c_str(), FNM_PERIOD) == 0) {
      found.push_back(entry.path());
    }
  }
  std::ranges::sort(found);
  return found;
}

// Part by part, since a folder above the pattern may really have brackets in its name.
std::vector<Path> expand(const Path& pattern) {
  std::vector<Path> found{Path()};
  for (const Path& part : pattern) {
    std::vector<Path> next;
    for (const Path& folder : found) {
      if (is_there(folder / part)) {
        next.push_back(folder / part);
      } else {
        std::ranges::copy(matching(folder, part), std::back_inserter(next));
      }
    }
    found = std::move(next);
  }
  return found;
}

}  // namespace

rt::Option path_option() {
  return rt::Option::path("path", "A file, a folder, a pattern, or a list of those")
      .list()
      .required();
}

std::vector<std::string> expand_ranges(const std::string& text) {
  static const std::regex range(R"(\{(\d{1,18})\.\.(\d{1,18})\})");
  if (text.size() > kMaxPathBytes)
    rt::refuse(text.substr(0, 100), "...: expected a path of at most ", kMaxPathBytes, " bytes");
  const std::vector<std::smatch> matches(std::sregex_iterator(text.begin(), text.end(), range), {});
  int64_t room = std::min(kMaxRangeNames, kMaxRangeBytes / (std::ssize(text) + 1));
  const int64_t most = room;
  for (const std::smatch& match : matches) {
    const int64_t count = std::stoll(match[2]) - std::stoll(match[1]) + 1;
    if (count < 1 || count > room)
      rt::refuse(text, ": expected rising ranges, of at most ", most, " names in all");
    room /= count;
  }
  std::vector<std::string> names{""};
  for (const std::smatch& match : matches) {
    const int64_t first = std::stoll(match[1]), last = std::stoll(match[2]);
    std::vector<std::string> pieces, longer;
    for (int64_t number = first; number <= last; ++number)
      pieces.push_back(match.prefix().str() + padded(number, match.length(1)));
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

std::vector<Path> named(const rt::Options& options, const char* key) {
  std::vector<Path> paths;
  for (const std::string& listed : options.get<std::vector<std::string>>(key)) {
    for (const std::string& wanted :
         is_there(listed) ? std::vector{listed} : expand_ranges(listed)) {
      const std::vector<Path> found = expand(wanted);
      if (found.empty()) options.refuse(key, wanted, " does not exist, and matches no file");
      paths.insert(paths.end(), found.begin(), found.end());
    }
  }
  if (paths.empty()) options.refuse(key, "got an empty list, expected at least one path");
  return paths;
}

std::vector<Path> in_folder(const Path& folder, const std::vector<std::string>& endings) {
  std::vector<Path> files = matching(folder, "*");
  std::erase_if(files, [&](const Path& file) { return !has_ending(file, endings); });
  return files;
}

std::vector<Path> find(const rt::Options& options, const std::vector<std::string>& endings,
                       const char* key) {
  std::vector<Path> files;
  for (const Path& path : named(options, key)) {
    if (!fs::is_directory(path)) {
      files.push_back(path);
      continue;
    }
    const size_t before = files.size();
    std::vector<Path> others;
    std::ranges::partition_copy(matching(path, "*"), std::back_inserter(files),
                                std::back_inserter(others),
                                [&](const Path& file) { return has_ending(file, endings); });
    if (!others.empty()) {
      rt::warn(path.string(), ": passing over ", others.size(),
               " of its entries for their endings, such as ", others[0].filename().string());
    }
    if (files.size() > before) continue;
    std::string listed;
    for (const std::string& ending : endings) listed += " " + ending;
    options.refuse(key, "the folder ", path.string(), " has no file ending in:", listed);
  }
  std::set<Path> seen;
  for (const Path& file : files) {
    if (!seen.insert(fs::weakly_canonical(file)).second)
      rt::warn(file.string(), " is listed twice");
  }
  return files;
}

std::string read(const Path& path, uintmax_t max_bytes) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error) rt::refuse(path.string(), " cannot be read: ", error.message());
  if (size > max_bytes)
    rt::refuse(path.string(), " has ", size, " bytes, expected at most ", max_bytes);
  return read(path, 0, static_cast<int64_t>(size));
}

std::string read(const Path& path, int64_t offset, int64_t size) {
  std::string bytes(size, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.seekg(offset).read(bytes.data(), size))
    rt::refuse(path.string(),
               " cannot be read: ", file.eof() ? "it is cut short" : std::strerror(errno));
  return bytes;
}

std::string read_json(const Path& path) {
  return if_shallow(read(path, kMaxJsonBytes), path.string());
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

bool has_ending(const Path& path, const std::vector<std::string>& endings) {
  const std::string name = lower_case(path.filename().string());
  return std::ranges::any_of(endings, [&](const std::string& end) { return name.ends_with(end); });
}

}  // namespace files
