#pragma once

#include "vlm_inputs/turn.h"

namespace conversations {

struct Record {
  std::vector<vlm_inputs::Turn> turns;
  std::vector<std::string> pictures;  // as the record names them
  bool is_trained = true;             // unless it, or its every answer, is marked otherwise
};

struct Reading {
  bool has_marks;  // without them, <image> is text
  bool drops_reasoning = false;
};

// One of LLaVA's records, one with `messages`, or a bare list of either kind of turn.
Record parse_record(const nlohmann::json& json, Reading reading);

}  // namespace conversations
