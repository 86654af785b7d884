#pragma once

#include "vlm_inputs/chat.h"

namespace conversations {

struct Record {
  std::vector<vlm_inputs::Turn> turns;
  std::vector<std::string> pictures;  // as the record names them
};

// One of LLaVA's records, one with `messages`, or a bare list of either kind of turn. Without
// `has_marks`, <image> is text.
Record parse_record(const nlohmann::json& json, bool has_marks);

}  // namespace conversations
