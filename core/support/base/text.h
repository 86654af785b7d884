#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace runtime {

// The candidate with the fewest edits from `name`. `candidates` must not be empty.
const std::string& nearest(std::string_view name, const std::vector<std::string>& candidates);

// Shell glob: * and ? also match dots.
bool matches(const std::string& pattern, const std::string& name);

// Empty pieces are dropped, and the others trimmed of spaces.
std::vector<std::string> split(std::string_view text, char separator);

std::string format_bytes(int64_t bytes);

std::string host_name();

// Nothing unless all of `text` is one.
std::optional<int64_t> parse_integer(std::string_view text);

// "rank 3" or "ranks 0-7, 16". `ranks` ascend; a long list is cut short.
std::string describe_ranks(const std::vector<int>& ranks);

}  // namespace runtime
