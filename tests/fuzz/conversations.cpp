// The splitter of JSON records, and the reading of each as a conversation.
#include "conversations/record.h"
#include "harness.h"
#include "records/json_records.h"
#include "tokenizers/text.h"

void fuzz::try_input(std::string_view input) {
  const auto visit = [](const nlohmann::json& stored, int64_t /*line*/) {
    for (const bool has_marks : {true, false}) {
      const conversations::Record record = conversations::parse_record(stored, {has_marks});
      require(!record.turns.empty(), "a conversation has a turn");
      for (const vlm_inputs::Turn& turn : record.turns) {
        for (const vlm_inputs::Part& part : turn.parts)
          require(tokenizers::is_utf8(part.text), "text is UTF-8");
      }
    }
  };
  accepts<rt::Error>("a.json", [&] { records::for_each_json(file_with("a.json", input), visit); });
}
