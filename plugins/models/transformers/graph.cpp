#include "graph.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <ranges>

#include <runtime/kit/files/json_depth.hpp>

namespace transformers {
namespace {

using Kind = Argument::Kind;

constexpr size_t kMaxDimensions = 8, kMaxNames = 256, kMaxUnits = 1 << 12, kMaxParameters = 1 << 16,
                 kMaxValues = 1 << 20, kMaxOutputs = 1 << 12, kMaxArguments = 32;
constexpr int64_t kMaxElements = int64_t{1} << 40;
constexpr double kLargest = std::numeric_limits<float>::max();

// A letter stands for each argument: t for a tensor, p for a parameter, w for a list of parameters,
// i for an integer, r for a number and b for a flag. Under a capital, null may stand in.
struct Signature {
  Action action;
  std::string_view letters;
  size_t outputs;  // 0 for one per weight
};

const std::map<std::string, Signature, std::less<>> kSignatures{
    {"ids", {Action::kIds, "", 1}},
    {"positions", {Action::kPositions, "", 1}},
    {"runtime.take", {Action::kTake, "t", 1}},
    {"runtime.norm", {Action::kNorm, "tTTTrb", 2}},
    {"runtime.activation", {Action::kActivation, "tTi", 1}},
    {"runtime.embedding", {Action::kEmbedding, "tpi", 1}},
    {"runtime.linear", {Action::kLinear, "twWb", 0}},
    {"runtime.attention", {Action::kAttention, "tttirirrTTb", 1}},
    {"runtime.dropout", {Action::kDropout, "tr", 1}}};

bool fits_letter(const Argument& argument, char letter) {
  switch (letter) {
    case 'T':
      return argument.is(RT_VALUE_NONE) || argument.is_tensor();
    case 't':
      return argument.is_tensor();
    case 'P':
      return argument.is(RT_VALUE_NONE) || argument.kind == Kind::kParameter;
    case 'p':
      return argument.kind == Kind::kParameter;
    case 'W':
    case 'w':
      return argument.kind == Kind::kList &&
             std::ranges::all_of(argument.items, [&](const Argument& item) {
               return fits_letter(item, letter == 'w' ? 'p' : 'P');
             });
    case 'i':
      return argument.is(RT_VALUE_INT);
    case 'r':
      return argument.is(RT_VALUE_FLOAT);
    default:
      return argument.is(RT_VALUE_BOOL);
  }
}

// The list has the operators' names, and after a dot those of overloads that change no argument.
bool is_allowed(const std::string& op) {
  const auto is_listed = [](const std::string& word) {
    return !word.empty() && word.find(' ') == std::string::npos &&
           std::string_view(ALLOWED_OPERATORS).find(" " + word + " ") != std::string::npos;
  };
  const size_t dot = op.find('.');
  return is_listed(op.substr(0, dot)) && (dot == std::string::npos || is_listed(op.substr(dot)));
}

Action action_of(const Step& step) {
  const auto found = kSignatures.find(step.op);
  if (found == kSignatures.end()) {
    if (!is_allowed(step.op)) rt::refuse("a graph may not hold the operator ", step.op);
    return Action::kOperator;
  }
  const auto& [action, letters, outputs] = found->second;
  const auto count = [&](int index) { return step.args[index].items.size(); };
  if (!std::ranges::equal(step.args, letters, fits_letter) ||
      (outputs > 0 ? step.outputs.size() != outputs
                   : step.outputs.size() != count(1) || count(1) != count(2)))
    rt::refuse("the arguments or the outputs do not fit ", step.op);
  return action;
}

rt::Shape shape_of(const Json& stored) {
  rt::Shape shape;
  int64_t count = 1;
  for (const Json& size : list_of(stored, kMaxDimensions)) {
    shape.push_back(integer_of(size, 0, std::min(kMaxSize, kMaxElements / count)));
    count *= std::max<int64_t>(shape.back(), 1);
  }
  return shape;
}

std::vector<std::string> names_of(const Json& stored) {
  std::vector<std::string> names;
  for (const Json& name : list_of(stored, kMaxNames)) names.push_back(text_of(name));
  return names;
}

// Reads little-endian elements from hexadecimal digits.
template <typename T>
std::vector<T> elements_of(const Json& stored, int64_t count) {
  const auto& digits = stored.get_ref<const std::string&>();
  if (digits.size() != 2 * sizeof(T) * count)
    rt::refuse("got ", digits.size(), " digits of data, expected ", 2 * sizeof(T) * count);
  std::vector<T> elements(count);
  auto* byte = reinterpret_cast<uint8_t*>(elements.data());
  for (const char* pair = digits.data(); pair != digits.data() + digits.size(); pair += 2) {
    if (std::from_chars(pair, pair + 2, *byte++, 16).ptr != pair + 2)
      rt::refuse("its data has a character that is no hexadecimal digit");
  }
  return elements;
}

Constant constant_of(const Json& stored) {
  Constant constant{dtype_named(stored.at("dtype")), shape_of(stored.at("shape")), {}};
  const std::map<rt_dtype, int64_t> sizes{{RT_BOOL, 1}, {RT_FLOAT32, 4}, {RT_INT64, 8}};
  if (!sizes.contains(constant.dtype)) rt::refuse("a constant must be bool, float32 or int64");
  constant.bytes = elements_of<uint8_t>(
      stored.at("data"), sizes.at(constant.dtype) * rt::element_count(constant.shape));
  if (constant.dtype == RT_BOOL && std::ranges::any_of(constant.bytes, [](int b) { return b > 1; }))
    rt::refuse("a constant of bools holds another number than 0 or 1");
  return constant;
}

std::vector<Segment> segments_of(const Json& stored, const rt::Shape& shape) {
  std::vector<Segment> segments;
  int64_t covered = 0;
  for (const Json& one : list_of(stored, kMaxNames)) {
    const Segment& segment = segments.emplace_back(
        static_cast<int32_t>(integer_of(one.at(0), 0, std::ssize(shape) - 1)), text_of(one.at(1)),
        integer_of(one.at(2), 1, kMaxSize), integer_of(one.at(3), 1, kMaxSize));
    covered += segment.size;
    if (segment.dimension != segments[0].dimension || segment.size % segment.granule != 0)
      rt::refuse("its segments are not whole granules of one dimension");
  }
  if (!segments.empty() && covered != shape[segments[0].dimension])
    rt::refuse("its segments do not cover their dimension");
  return segments;
}

Weight weight_of(const Json& stored) {
  const std::map<std::string, int32_t> inits{{"constant", RT_INIT_CONSTANT},
                                             {"normal", RT_INIT_NORMAL},
                                             {"uniform", RT_INIT_UNIFORM},
                                             {"values", RT_INIT_VALUES}};
  const rt::Shape shape = shape_of(stored.at("shape"));
  const auto init = inits.find(text_of(stored.at("init")));
  Weight weight{
      .name = text_of(stored.at("name")),
      .shape = shape,
      .stored_names = names_of(stored.at("stored_names")),
      .tied_names = names_of(stored.at("tied_names")),
      .is_frozen = stored.at("is_frozen"),
      .is_float32 = stored.at("is_float32"),
      .is_transposed = stored.at("is_transposed"),
      .init = init != inits.end() ? std::optional(init->second) : std::nullopt,
      .scale = real_of(stored.at("scale"), -kLargest, kLargest),
      .zero_row = integer_of(stored.at("zero_row"), -1, shape.empty() ? -1 : shape[0] - 1),
      .segments = segments_of(stored.at("segments"), shape),
      .style = text_of(stored.at("style"))};
  if (rt::element_count(shape) == 0 || weight.stored_names.empty())
    rt::refuse("it has no element, or no stored name");
  if (weight.is_transposed && shape.size() != 2) rt::refuse("it is transposed, but is no matrix");
  if (weight.init == RT_INIT_VALUES)
    weight.values = elements_of<float>(stored.at("values"), rt::element_count(shape));
  return weight;
}

TracedTokenizer tokenizer_of(const Json& stored) {
  if (stored.contains("refusal")) return {text_of(stored["refusal"])};
  return {"", stored.at("parts").get<Json::object_t>(),
          stored.at("named_tokens").get<std::map<std::string, std::string>>(),
          text_of(stored.at("padding_side"))};
}

// Runs `read`, and puts `place` before the message of any error.
auto at_place(const std::string& place, const auto& read) {
  try {
    return read();
  } catch (const rt::Error& error) {
    rt::refuse(place, ": ", error.what());
  } catch (const Json::exception& error) {
    rt::refuse(place, ": ",
               rt::tokenizers::to_valid_utf8(std::string_view(error.what()).substr(0, 200)));
  }
}

}  // namespace

Graph::Graph(std::string_view text, const std::string& name) {
  if (text.size() > kMaxBytes) rt::refuse(name, " is longer than ", kMaxBytes, " bytes");
  const std::string checked = rt::files::check_json_depth(std::string(text), name);
  at_place(name, [&] { read(Json::parse(checked)); });
}

void Graph::read(const Json& stored) {
  if (!stored.is_object() || stored.value("format", Json()) != kFormat)
    rt::refuse("it is no graph file of format ", kFormat);
  config = stored.at("config");
  if (const Json& one = stored.at("tokenizer"); !one.is_null())
    tokenizer = at_place("tokenizer", [&] { return tokenizer_of(one); });
  for (const auto& [key, text] : {std::pair("class", &class_name),
                                  {"made_with", &made_with},
                                  {"tokenizer_hash", &tokenizer_hash},
                                  {"length_reason", &length_reason},
                                  {"mixes_rows", &mixes_rows}})
    *text = at_place(key, [&] { return text_of(stored.at(key)); });
  for (const auto& [key, number] : {std::pair("id_limit", &id_limit),
                                    {"label_limit", &label_limit},
                                    {"context_length", &context_length},
                                    {"max_length", &max_length}})
    *number = at_place(key, [&] { return integer_of(stored.at(key), 1, kMaxSize); });
  for (const std::string& pattern : names_of(stored.at("ignored_names")))
    ignored_names.emplace_back(pattern);
  for (const Json& one : list_of(stored.at("parameters"), kMaxParameters))
    parameters.push_back(
        at_place(rt::text("parameter ", parameters.size()), [&] { return weight_of(one); }));
  for (const Json& one : list_of(stored.at("constants"), kMaxParameters))
    constants.push_back(
        at_place(rt::text("constant ", constants.size()), [&] { return constant_of(one); }));
  for (const Json& one : list_of(stored.at("units"), kMaxUnits)) {
    Unit& unit = units.emplace_back();
    unit.name = text_of(one.at("name"));
    unit.flops_per_token = real_of(one.at("flops_per_token"), 0, kLargest);
    unit.flops_per_token_pair = real_of(one.at("flops_per_token_pair"), 0, kLargest);
    for (const Json& step : list_of(one.at("steps"), kMaxValues))
      unit.steps.push_back(at_place(rt::text("step ", unit.steps.size(), " of ", unit.name),
                                    [&] { return read_step(step); }));
  }
  result = static_cast<int32_t>(integer_of(stored.at("result"), 0, std::ssize(shapes) - 1));
  if (shapes[result].size() != 2) rt::refuse("its result is not [rows, width]");
  if (const Json& one = stored.at("head"); !one.is_null()) {
    head = {static_cast<int32_t>(integer_of(one.at("weight"), 0, std::ssize(parameters) - 1)),
            static_cast<int32_t>(integer_of(one.at("bias"), -1, std::ssize(parameters) - 1)),
            real_of(one.at("scale"), 0, kLargest), real_of(one.at("softcap"), 0, kLargest)};
    units.back().parameters = {head->weight, head->bias};
    units.back().parameters.erase(-1);
  }
  connect_units();
}

Step Graph::read_step(const Json& stored) {
  Step step{.op = text_of(stored.at("op")), .module = text_of(stored.at("module"))};
  const Known known{std::ssize(shapes), std::ssize(parameters), std::ssize(constants)};
  for (const Json& one : list_of(stored.at("args"), kMaxArguments)) {
    step.args.emplace_back(one, known).for_each([&](const Argument& argument) {
      if (argument.kind == Kind::kShare && parameters[argument.index].segments.empty())
        rt::refuse("it takes a share of a parameter without segments");
    });
  }
  for (const Json& shape : list_of(stored.at("shapes"), kMaxOutputs)) {
    if (shapes.size() == kMaxValues) rt::refuse("the graph has over ", kMaxValues, " values");
    step.outputs.push_back(static_cast<int32_t>(shapes.size()));
    const Json::array_t& sizes = list_of(shape, kMaxDimensions);
    shapes.emplace_back(sizes.begin(), sizes.end());
  }
  if (step.outputs.empty()) rt::refuse("it has no output");
  step.action = action_of(step);
  return step;
}

// Finds each unit's parameters and carry, and where each value can be freed.
void Graph::connect_units() {
  std::vector<size_t> last_unit(shapes.size());
  std::vector<std::set<int32_t>> used(units.size());
  used.back().insert(result);
  for (size_t i = 0; i < units.size(); ++i) {
    for (const Step& step : units[i].steps) {
      for (const Argument& top : step.args) {
        top.for_each([&](const Argument& argument) {
          if (argument.kind == Kind::kValue) used[i].insert(argument.index);
          if (argument.kind == Kind::kParameter || argument.kind == Kind::kShare)
            units[i].parameters.insert(argument.index);
        });
      }
    }
    for (const int32_t value : used[i]) last_unit[value] = i;
  }

  // A value takes over the key of one that is no longer needed, so that the carry frees that one.
  std::map<int32_t, std::string> keys;
  std::vector<std::string> free_keys;
  for (size_t i = 0; i < units.size(); ++i) {
    Unit& unit = units[i];
    for (const int32_t value : used[i]) {
      if (!keys.contains(value)) continue;
      unit.reads.push_back({value, keys[value]});
      if (last_unit[value] == i) free_keys.push_back(keys[value]);
    }
    std::set<int32_t> needed{result};
    for (const Step& step : unit.steps) {
      for (const int32_t value : step.outputs) {
        if (last_unit[value] <= i) continue;
        if (free_keys.empty()) free_keys.push_back(rt::text("value ", value));
        unit.writes.push_back({value, keys[value] = free_keys.back()});
        free_keys.pop_back();
        needed.insert(value);
      }
    }
    for (Step& step : std::views::reverse(unit.steps)) {
      const auto note = [&](int32_t value) {
        if (needed.insert(value).second) step.last_uses.push_back(value);
      };
      std::ranges::for_each(step.outputs, note);
      for (const Argument& top : step.args) {
        top.for_each([&](const Argument& argument) {
          if (argument.kind == Kind::kValue) note(argument.index);
        });
      }
    }
  }
}

}  // namespace transformers
