// The global functions of Jinja and of transformers.
#include <ctime>

#include "builtins.h"
#include "context.h"
#include "operators.h"
#include "printing.h"

namespace rt::jinja {
namespace {

Value range_of(const Arguments& arguments) {
  List given = arguments.bind("range", {"start", "stop", "step"});
  if (given[1].is_undefined()) given[1] = std::exchange(given[0], 0);
  const Value step = given[2].is_undefined() ? 1 : given[2].integer();
  if (!step.is_true()) rt::refuse("a range has a step of 0");
  const int64_t stop = given[1].integer();
  List numbers;
  for (Value next = given[0].integer();
       step.integer() > 0 ? next.integer() < stop : next.integer() > stop;
       next = operate("+", next, step)) {
    // Jinja's sandbox has the same limit.
    if (numbers.size() == 100'000) rt::refuse("a range has over 100000 numbers");
    numbers.push_back(next);
  }
  return numbers;
}

Dict dict_of(const std::string& name, const Arguments& arguments) {
  const Value base = Arguments{arguments.positional}.bind(name, {"base"})[0];
  Dict entries = base.is_dict() ? base.dict() : Dict();
  Budget::step(entries.size());
  const Value pairs = items_of(base.is_dict() ? Value() : base);
  for (const Value& pair : pairs.list()) assign(entries, item(pair, 0), item(pair, 1));
  for (const auto& [key, value] : arguments.named) assign(entries, key, value);
  return entries;
}

// The tokens of a run must not depend on the day on which it starts or resumes. This is the date
// that Llama 3's templates fall back on.
Value fixed_date(const std::string& format) {
  std::tm date{};
  date.tm_year = 2024 - 1900;
  date.tm_mon = 6;
  date.tm_mday = 26;
  timegm(&date);
  std::array<char, 256> text{};
  Budget::spend(format.size() + text.size());
  const size_t size = std::strftime(text.data(), text.size(), format.c_str(), &date);
  if (size == 0 && !format.empty()) rt::refuse("a date has over ", text.size(), " bytes");
  return tokenizers::to_valid_utf8({text.data(), size});
}

}  // namespace

Value call_function(const std::string& name, Context& context, const Arguments& arguments) {
  if (name == "namespace") return context.add_namespace(dict_of(name, arguments));
  if (name == "dict") return dict_of(name, arguments);
  if (name == "range") return range_of(arguments);
  if (name == "strftime_now") return fixed_date(arguments.bind(name, {"format"})[0].string());
  if (name == "raise_exception") rt::refuse(to_text(arguments.bind(name, {"message"})[0]).bytes());
  rt::refuse("the function ", name, " is not supported");
}

}  // namespace rt::jinja
