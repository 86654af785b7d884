// The splitter of JSON records, and the reading of each as a conversation.
#include <runtime/kit/records/json.hpp>
#include <runtime/kit/tokenizers/text.hpp>

#include "conversations/record.h"
#include "harness.h"

void fuzz::try_input(std::string_view input) {
  const auto visit = [](const nlohmann::json& stored, int64_t /*line*/) {
    for (const bool has_placeholders : {true, false}) {
      const conversations::Record record = conversations::parse_record(stored, {has_placeholders});
      require(!record.turns.empty(), "a conversation has a turn");
      for (const rt::chat::Turn& turn : record.turns) {
        for (const rt::chat::Part& part : turn.parts)
          require(rt::tokenizers::is_utf8(part.text), "text is UTF-8");
      }
    }
  };
  accepts<rt::Error>("a.json",
                     [&] { rt::records::for_each_json(file_with("a.json", input), visit); });
}
