// What the normalizers, pre-tokenizers, post-processors and decoders share.
#pragma once

#include <optional>

#include <runtime/kit/tokenizers/steps.hpp>

namespace rt::tokenizers {

constexpr size_t kMaxInsertedBytes = 64;

// Returns the steps in order, with each Sequence replaced by those under its `key`.
std::vector<const Json*> steps_in(const Json& step, const char* key);
// Says whether the step has this type, and then refuses any setting that is not among `keys`.
bool is_step(const Json& step, const char* type, Names keys = {});
bool is_byte_level_step(const Json& step);

// Refuses steps that have made a text far longer.
void check_growth(size_t before, size_t after);
size_t total_size(const Words& words);
// These return a setting that the step may insert into a text many times, and limit its size.
std::string inserted(const Json& step, const char* key);
std::string one_character(const Json& step, const char* key);
// Refuses a setting that is not a whole number, or is negative.
size_t count_setting(const Json& step, const char* key);

struct Metaspace {
  std::string mark, prepend_scheme;
  bool splits;
};
// Returns nothing for a step of another type.
std::optional<Metaspace> metaspace_of(const Json& step);

// A pattern is {"Regex": ...} or {"String": ...}.
Regex regex_of(const Json& pattern);
// Visits the matches and what lies between them, in order.
void for_each_span(const Regex& regex, std::string_view text,
                   const std::function<void(std::string_view, bool is_match)>& visit);
std::string replace_matches(const Regex& regex, std::string_view text, std::string_view by);

}  // namespace rt::tokenizers
