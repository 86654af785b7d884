// Looks up the fields of a record, which datasets name and leave empty in many ways.
#pragma once

#include <optional>

#include <runtime/kit/chat/record.hpp>
#include <runtime/kit/tokenizers/text.hpp>

namespace rt::chat {

using Keys = std::initializer_list<const char*>;

// Tables store a missing value as null or as an empty value.
bool is_blank(const Data& value);
// Returns the value under any of these synonymous keys, or null. A blank value loses to another.
const Data* value_of(const Data& object, Keys keys);
// Like `value_of`, but also returns null for a blank value.
const Data* filled(const Data& object, Keys keys);
// Refuses a value that is missing or is not a string. The message calls it `what`.
std::string text_in(const Data* value, const char* what);
// Refuses keys that would change what the record means if they were ignored.
void refuse_any(const Data& object, Keys keys);
// Returns the start of the value's JSON, for an error message.
std::string excerpt(const Data& value);

// A key that tells other trainers whether to train on something, and its value.
struct Mark {
  const char* key;
  bool is_trained;
};

// If there are several marks, one that disables training wins.
std::optional<Mark> training_mark(const Data& object);

}  // namespace rt::chat
