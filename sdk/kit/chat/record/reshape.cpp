#include "reshape.h"

#include <algorithm>

#include <runtime/host.hpp>

namespace rt::chat {
namespace {

// Turns a dict of lists under `key` into a list of dicts.
void transpose(Data& parent, const char* key) {
  if (!parent.contains(key)) return;
  Data& lists = parent[key];
  if (!lists.is_object() || lists.empty() || !std::ranges::all_of(lists, &Data::is_array)) return;
  Data items(lists.front().size(), Data::object());
  for (const auto& [name, list] : lists.items()) {
    if (list.size() != items.size()) {
      rt::refuse("its \"", key, "\" has ", items.size(), " values of \"", lists.begin().key(),
                 "\" and ", list.size(), " of \"", name, "\"; the numbers must match");
    }
    for (size_t i = 0; i < items.size(); ++i) {
      if (!list[i].is_null()) items[i][name] = std::move(list[i]);
    }
  }
  lists = std::move(items);
}

void transpose_turns(Data& record, const char* key) {
  transpose(record, key);
  if (!record.contains(key) || !record[key].is_array()) return;
  for (Data& turn : record[key]) {
    transpose(turn, "tool_calls");
    // A tool's result may be a dict of lists in its own right.
    if (turn.contains("content") && turn["content"].contains("type")) transpose(turn, "content");
  }
}

bool is_exchange(const Data& item) {
  return item.contains("user") && item["user"].is_string() && item.contains("assistant");
}

// Puts the images at the start of the first question, unless the turns place them already.
void place_images(Data& turns, size_t count) {
  const auto is_plain = [](const Data& turn) {
    return turn.contains("content") && turn["content"].is_string() &&
           turn["content"].get<std::string>().find(kImagePlaceholder) == std::string::npos;
  };
  if (count == 0 || !turns.is_array() || !std::ranges::all_of(turns, is_plain)) return;
  for (Data& turn : turns) {
    if (turn.value("role", Data()) != "user") continue;
    Data parts(count, Data{{"type", "image"}});
    parts.push_back({{"type", "text"}, {"text", turn["content"]}});
    turn["content"] = std::move(parts);
    return;
  }
}

Data messages_of(const Data& exchanges) {
  Data messages = Data::array();
  for (const Data& exchange : exchanges) {
    if (!is_exchange(exchange))
      rt::refuse("one of its \"texts\" lacks the string \"user\" or \"assistant\"");
    messages.push_back({{"role", "user"}, {"content", exchange["user"]}});
    // The other keys go with the answer, since they may mark it as not to be trained on.
    Data answer{{"role", "assistant"}, {"content", exchange["assistant"]}};
    for (const auto& [key, value] : exchange.items()) {
      if (key != "user" && key != "assistant") answer.emplace(key, Data(value));
    }
    messages.push_back(std::move(answer));
  }
  return messages;
}

}  // namespace

Data reshaped(Data record) {
  const auto size_of = [&](const char* key) {
    return record.contains(key) ? record[key].size() : 0;
  };
  for (const char* key : {"conversations", "messages", "prompt", "completion"})
    transpose_turns(record, key);
  transpose(record, "tools");
  if (size_of("conversations") > 0) return record;
  if (size_of("messages") > 0) {
    place_images(record["messages"], size_of("images"));
    return record;
  }
  if (size_of("prompt") > 0) place_images(record["prompt"], size_of("images"));
  if (size_of("texts") == 0) return record;
  if (record["texts"].contains("user")) transpose(record, "texts");
  if (!record["texts"].is_array() || std::ranges::none_of(record["texts"], is_exchange))
    return record;
  Data messages = messages_of(record["texts"]);
  place_images(messages, size_of("images"));
  record["messages"] = std::move(messages);
  return record;
}

}  // namespace rt::chat
