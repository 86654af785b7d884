// Reads tool definitions and tool calls into the form that transformers gives to a chat template.
#pragma once

#include "fields.h"

namespace rt::chat {

// Tables store free-form data as JSON text. Returns a string parsed, and another value as it is.
Data unpacked(const Data& value, const char* what);

// Returns the record's list of definitions, or null if it has none.
Data tools_of(const Data& stored);
// `stored` is one call or a list of calls.
void add_calls(const Data& stored, Turn& turn);

}  // namespace rt::chat
