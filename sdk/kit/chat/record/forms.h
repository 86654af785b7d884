#pragma once

#include "fields.h"

namespace rt::chat {

// Returns the list of turns of a record that has a prompt and a completion, or Alpaca's fields.
Data turns_from_fields(const Data& stored);

}  // namespace rt::chat
