#pragma once

#include <runtime/kit/chat/turn.hpp>

namespace conversations {

struct Record {
  std::vector<rt::chat::Turn> turns;
  std::vector<std::string> images;  // as the record names them
  // False if the record, or each of its answers, is marked as not to be trained on.
  bool is_trained = true;
};

struct ParseOptions {
  bool has_placeholders;  // if false, <image> is plain text
  bool drops_reasoning = false;
};

// Parses a LLaVA record, a record with `messages`, or a bare list of either kind of turn.
Record parse_record(const nlohmann::json& json, ParseOptions parsing);

}  // namespace conversations
