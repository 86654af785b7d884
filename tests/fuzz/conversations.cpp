// The splitter of JSON records, and the reading of each as a conversation.
#include <runtime/kit/chat/record.hpp>
#include <runtime/kit/records/json.hpp>
#include <runtime/kit/tokenizers/text.hpp>

#include "harness.h"

void fuzz::try_input(std::string_view input) {
  const auto visit = [](const rt::chat::Data& stored, int64_t /*line*/) {
    for (const bool has_placeholders : {true, false}) {
      const rt::chat::Record record =
          rt::chat::parse_record(stored, {has_placeholders, has_placeholders});
      require(!record.conversation.turns.empty(), "a conversation has a turn");
      for (const rt::chat::Turn& turn : record.conversation.turns) {
        for (const rt::chat::Data& call : turn.calls)
          require(call.at("function").at("name").is_string(), "a call has a name");
        for (const rt::chat::Part& part : turn.parts)
          require(rt::tokenizers::is_utf8(part.text), "text is UTF-8");
      }
    }
  };
  accepts<rt::Error>(
      "a.json", [&] { rt::records::for_each_ordered_json(file_with("a.json", input), visit); });
}
