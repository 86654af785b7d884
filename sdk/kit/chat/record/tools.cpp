#include "tools.h"

#include <runtime/kit/files/json_depth.hpp>

namespace rt::chat {
namespace {

// Returns the objects that `stored` holds, whether it is one, a list, or JSON text of either.
std::vector<Data> objects_in(const Data& stored, const char* what) {
  const Data whole = unpacked(stored, what);
  std::vector<Data> objects;
  if (whole.is_null()) return objects;
  for (const Data& one : whole.is_array() ? whole : Data::array({whole})) {
    if (!objects.emplace_back(unpacked(one, what)).is_object())
      rt::refuse(what, " is ", excerpt(objects.back()), ", expected an object");
  }
  return objects;
}

Data without_nulls(const Data& object) {
  Data kept = Data::object();
  for (const auto& [key, value] : object.items()) {
    if (!value.is_null()) kept[key] = value;
  }
  return kept;
}

// A call may be flat, with its name and arguments beside its id.
Data nested_call(const Data& given) {
  if (given.contains("function")) return given;
  Data call = Data::object(), function = Data::object();
  for (const auto& [key, value] : given.items())
    (key == "id" || key == "type" ? call : function)[key] = value;
  call["function"] = function;
  return call;
}

Data call_in(const Data& stored, const Turn& turn) {
  Data call = nested_call(without_nulls(stored));
  if (const auto mark = training_mark(stored); mark && mark->is_trained != turn.is_trained)
    rt::refuse("a tool call has \"", mark->key, "\", but only a whole answer can be marked");
  if (!call.contains("type")) call["type"] = "function";
  if (call.contains("id")) text_in(&call.at("id"), "a tool call's id");
  Data& function = call["function"];
  if (!function.is_object())
    rt::refuse("a tool call's function is ", excerpt(function),
               ", expected an object with a name and arguments");
  function = without_nulls(function);
  text_in(filled(function, {"name"}), "a tool call's name");
  if (filled(function, {"arguments"}) == nullptr) {
    for (const char* key : {"parameters", "args", "input"}) {
      if (filled(function, {key}) != nullptr)
        rt::refuse("a tool call has \"", key, "\"; rename it to \"arguments\"");
    }
    function["arguments"] = Data::object();
  }
  if (!unpacked(function["arguments"], "a tool call's arguments").is_object())
    rt::refuse("a tool call's arguments are ", excerpt(function["arguments"]),
               ", expected an object, or its JSON text");
  return call;
}

}  // namespace

Data unpacked(const Data& value, const char* what) {
  if (!value.is_string()) return value;
  Data parsed = Data::parse(files::check_json_depth(value, what, files::kMaxOrderedKeys), nullptr,
                            /*allow_exceptions=*/false);
  if (parsed.is_discarded())
    rt::refuse("got ", excerpt(value), " as ", what, ", expected valid JSON");
  return parsed;
}

Data tools_of(const Data& stored) {
  const Data* listed = filled(stored, {"tools", "functions"});
  Data tools;
  if (listed == nullptr) return tools;
  for (const Data& tool : objects_in(*listed, "a tool's definition"))
    tools.push_back(without_nulls(tool));
  return tools;
}

void add_calls(const Data& stored, Turn& turn) {
  for (const Data& one : objects_in(stored, "a tool call")) {
    if (turn.role != "assistant")
      rt::refuse("a ", turn.role, " turn has a tool call; move it to an answer");
    turn.calls.push_back(call_in(one, turn));
  }
}

}  // namespace rt::chat
