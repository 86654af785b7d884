#include "base/text.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <climits>
#include <numeric>
#include <random>

namespace runtime {
namespace {

bool same_letter(unsigned char a, unsigned char b) {
  return std::tolower(a) == std::tolower(b);
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (same_letter(letter, b[j - 1]) ? 0 : 2);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

const std::string& nearest(std::string_view name, const std::vector<std::string>& candidates) {
  // An abbreviation, such as lr for learning_rate, is far from its name by any count of edits.
  std::string initials;
  for (const std::string& word : split(name, '_')) initials += word.front();
  const auto abbreviation = std::ranges::find(candidates, initials);
  if (initials.size() > 1 && abbreviation != candidates.end()) return *abbreviation;
  // The distance is relative to the lengths, or the shortest candidate would win whenever none is
  // close.
  return *std::ranges::min_element(candidates, {}, [&](const std::string& candidate) {
    return static_cast<double>(edit_distance(name, candidate)) /
           static_cast<double>(name.size() + candidate.size() + 1);
  });
}

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(text.size(), piece.size() + 1));
    if (const size_t first = piece.find_first_not_of(' '); first != std::string_view::npos) {
      pieces.emplace_back(piece.substr(first, piece.find_last_not_of(' ') - first + 1));
    }
  }
  return pieces;
}

std::string format_bytes(int64_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / (1 << 20);
  return mebibytes < 10240 ? fmt::format("{:.1f} MiB", mebibytes)
                           : fmt::format("{:.1f} GiB", mebibytes / 1024);
}

std::string unique_id() {
  std::random_device entropy;
  return fmt::format("{:08x}{:08x}", entropy(), entropy());
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::optional<int64_t> parse_integer(std::string_view text) {
  int64_t value = 0;
  const auto [end, problem] = std::from_chars(text.begin(), text.end(), value);
  return problem == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

std::string describe_ranks(const std::vector<int>& ranks) {
  constexpr size_t kMaxRanges = 8;
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t first = 0, last = 0, ranges = 0; first < ranks.size(); first = ++last) {
    if (++ranges > kMaxRanges) return fmt::format("{} and {} more", text, ranks.size() - first);
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += fmt::format("{}{}", first > 0 ? ", " : "", ranks[first]);
    if (last > first) text += fmt::format("-{}", ranks[last]);
  }
  return text;
}

}  // namespace runtime
