// Unicode, for tokenizers. Apart from `is_utf8`, all take valid UTF-8.
#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "files/files.h"

namespace tokenizers {

using Json = nlohmann::json;
using Ids = std::vector<int64_t>;

bool is_utf8(std::string_view bytes);
std::string utf8_of(int32_t code_point);
std::vector<std::string> characters(std::string_view text);
std::string nfc(std::string_view text);
std::string lower_case(std::string_view text);

class Regex {
 public:
  explicit Regex(const std::string& pattern);

  // From left to right, without the empty ones.
  std::vector<std::string_view> matches(std::string_view text) const;

 private:
  std::shared_ptr<void> code_;
};

// Gives `use` the file's contents. Any JSON error, also in `use`, is laid at the file.
void with_json(const files::Path& path, const std::function<void(const Json&)>& use);

}  // namespace tokenizers
