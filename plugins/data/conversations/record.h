#pragma once

#include <runtime/kit/chat/turn.hpp>

namespace conversations {

struct Record {
  std::vector<rt::chat::Turn> turns;
  std::vector<std::string> images;  // as the record names them
  bool is_trained = true;           // unless it, or its every answer, is marked otherwise
};

struct ParseOptions {
  bool has_placeholders;  // without them, <image> is text
  bool drops_reasoning = false;
};

// One of LLaVA's records, one with `messages`, or a bare list of either kind of turn.
Record parse_record(const nlohmann::json& json, ParseOptions parsing);

}  // namespace conversations
