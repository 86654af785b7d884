// The subset of Jinja that chat templates use, with transformers' settings. Anything else is
// refused, either when it is parsed or when it is executed.
#pragma once

#include <runtime/kit/tokenizers/text.hpp>

namespace rt::jinja {

class Template {
 public:
  explicit Template(const std::string& source);

  // `variables` is an object.
  std::string render(const tokenizers::Json& variables) const { return render_(variables); }

 private:
  std::function<std::string(const tokenizers::Json&)> render_;
};

}  // namespace rt::jinja
