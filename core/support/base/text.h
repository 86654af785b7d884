#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace runtime {

// Returns the candidate with the fewest edits from `name`. `candidates` must not be empty.
const std::string& nearest(std::string_view name, const std::vector<std::string>& candidates);

// Matches a shell glob, in which * and ? also match dots.
bool matches(const std::string& pattern, const std::string& name);

// Splits `text`, trims spaces from each piece, and drops empty pieces.
std::vector<std::string> split(std::string_view text, char separator);

std::string format_bytes(int64_t bytes);

std::string host_name();
// Returns 16 random hexadecimal digits, which do not depend on the run's seed.
std::string unique_id();

// Returns nothing unless all of `text` is an integer.
std::optional<int64_t> parse_integer(std::string_view text);

// Returns a text such as "rank 3" or "ranks 0-7, 16". `ranks` must be in ascending order. A long
// list is truncated.
std::string describe_ranks(const std::vector<int>& ranks);

}  // namespace runtime
