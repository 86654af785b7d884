#include "argument.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace transformers {
namespace {

constexpr size_t kMaxTextBytes = 4096, kMaxItems = 4096, kMaxOperands = 16;

std::string shown(const Json& stored) {
  return stored.dump(-1, ' ', false, Json::error_handler_t::replace).substr(0, 80);
}

template <typename T>
T choice_of(const Json& stored, const std::map<std::string, T>& choices, const char* what) {
  const auto found = choices.find(text_of(stored));
  if (found == choices.end()) rt::refuse("got ", shown(stored), ", which is no ", what);
  return found->second;
}

int32_t index_below(const Json& stored, int64_t end) {
  return static_cast<int32_t>(integer_of(stored, 0, end - 1));
}

}  // namespace

int64_t integer_of(const Json& stored, int64_t least, int64_t most) {
  const bool fits = stored.is_number_integer() &&
                    (!stored.is_number_unsigned() || stored.get<uint64_t>() <= INT64_MAX);
  if (!fits || stored.get<int64_t>() < least || stored.get<int64_t>() > most)
    rt::refuse("got ", shown(stored), ", expected an integer from ", least, " to ", most);
  return stored;
}

double real_of(const Json& stored, double least, double most) {
  if (!stored.is_number() || stored.get<double>() < least || stored.get<double>() > most)
    rt::refuse("got ", shown(stored), ", expected a number from ", least, " to ", most);
  return stored;
}

std::string text_of(const Json& stored) {
  const auto* text = stored.get_ptr<const std::string*>();
  const auto is_control = [](char byte) { return static_cast<unsigned char>(byte) < ' '; };
  if (text == nullptr || text->size() > kMaxTextBytes || std::ranges::any_of(*text, is_control))
    rt::refuse("got ", shown(stored), ", expected one line of at most ", kMaxTextBytes, " bytes");
  return *text;
}

const Json::array_t& list_of(const Json& stored, size_t most) {
  if (!stored.is_array() || stored.size() > most)
    rt::refuse("got ", shown(stored), ", expected a list of at most ", most, " items");
  return stored.get_ref<const Json::array_t&>();
}

rt_dtype dtype_named(const Json& stored) {
  static const std::map<std::string, rt_dtype> types{
      {"float32", RT_FLOAT32}, {"float16", RT_FLOAT16}, {"float64", RT_FLOAT64},
      {"int64", RT_INT64},     {"int32", RT_INT32},     {"int16", RT_INT16},
      {"int8", RT_INT8},       {"uint8", RT_UINT8},     {"bool", RT_BOOL}};
  return choice_of(stored, types, "dtype");
}

Size::Size(const Json& stored) {
  using enum Operation;
  static const std::map<std::string, Operation> operations{
      {"+", kAdd}, {"*", kMultiply}, {"//", kDivide}, {"%", kModulo}, {"min", kMin}, {"max", kMax}};
  if (stored == "n") {
    operation_ = kLength;
  } else if (stored.is_array() && list_of(stored, kMaxOperands).size() >= 3) {
    operation_ = choice_of(stored[0], operations, "operation on sizes");
    for (size_t i = 1; i < stored.size(); ++i) operands_.emplace_back(stored[i]);
  } else {
    number_ = integer_of(stored, INT64_MIN + 1, INT64_MAX);
  }
}

int64_t Size::at(int64_t length) const {
  using enum Operation;
  if (operands_.empty()) return operation_ == kLength ? length : number_;
  __int128_t result = operands_[0].at(length);
  for (const Size& operand : std::span(operands_).subspan(1)) {
    const __int128_t other = operand.at(length);
    if (operation_ == kDivide || operation_ == kModulo) {
      if (other <= 0) rt::refuse("a size is divided by a number below 1");
      const __int128_t remainder = (result % other + other) % other;  // as in Python
      result = operation_ == kModulo ? remainder : (result - remainder) / other;
    } else {
      result = operation_ == kAdd        ? result + other
               : operation_ == kMultiply ? result * other
               : operation_ == kMin      ? std::min(result, other)
                                         : std::max(result, other);
    }
    if (result > INT64_MAX || result < -INT64_MAX) rt::refuse("a size does not fit 64 bits");
  }
  return static_cast<int64_t>(result);
}

Argument::Argument(const Json& stored, const Known& known) {
  using enum Kind;
  const auto set_real = [&](double real) { plain = {.kind = RT_VALUE_FLOAT, .real = real}; };
  if (stored.is_null()) return;
  if (stored.is_boolean()) {
    plain = {.kind = RT_VALUE_BOOL, .integer = stored ? 1 : 0};
  } else if (stored.is_number_float()) {
    set_real(stored);
  } else if (stored.is_number()) {
    plain = {.kind = RT_VALUE_INT, .integer = integer_of(stored, INT64_MIN, INT64_MAX)};
  } else if (stored.is_string()) {
    kind = kString;
    text = text_of(stored);
  } else if (stored.is_array()) {
    kind = kList;
    for (const Json& item : list_of(stored, kMaxItems)) {
      if (items.emplace_back(item, known).kind == kList) rt::refuse("a list holds a list");
    }
  } else if (stored.empty()) {
    plain.kind = RT_VALUE_DEFAULT;
  } else if (stored.contains("value")) {
    kind = kValue;
    index = index_below(stored["value"], known.values);
  } else if (stored.contains("parameter")) {
    kind = kParameter;
    index = index_below(stored["parameter"], known.parameters);
  } else if (stored.contains("constant")) {
    kind = kConstant;
    index = index_below(stored["constant"], known.constants);
  } else if (stored.contains("size")) {
    kind = kSize;
    size = Size(stored["size"]);
  } else if (stored.contains("share")) {
    kind = kShare;
    index = index_below(stored.at("of"), known.parameters);
    plain = {.kind = RT_VALUE_INT, .integer = integer_of(stored["share"], 0, kMaxSize)};
  } else if (stored.contains("dtype")) {
    kind = stored["dtype"] == "compute" ? kComputeType : kPlain;
    if (kind == kPlain) plain = {.kind = RT_VALUE_DTYPE, .integer = dtype_named(stored["dtype"])};
  } else {
    static const std::map<std::string, double> reals{
        {"inf", INFINITY}, {"-inf", -INFINITY}, {"nan", NAN}, {"max", 1}, {"-max", -1}};
    set_real(choice_of(stored.at("real"), reals, "special number"));
    if (std::isfinite(plain.real)) kind = kLargestFinite;
  }
}

}  // namespace transformers
