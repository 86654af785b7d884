// The subset of Jinja that chat templates use, with transformers' settings. Anything else is
// refused, either when it is parsed or when it is executed.
#pragma once

#include <runtime/kit/tokenizers/text.hpp>

namespace rt::jinja {

class Text;
class Value;

class Template {
 public:
  explicit Template(const std::string& source);

  // `variables` is an object.
  std::string render(const nlohmann::ordered_json& variables) const;
  // Like `render`, but the result also says where each variable's text went. For the kit's own use.
  Text trace(const Value& variables) const;

 private:
  std::function<Text(const Value&)> render_;
};

}  // namespace rt::jinja
