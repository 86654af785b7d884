#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rt::jinja {

struct Token {
  enum Kind : uint8_t { kText, kName, kString, kNumber, kSign, kEnd };

  Kind kind;
  std::string text;
};

// A template's tokens, read from left to right. "{{", "{%", "}}" and "%}" are signs.
class Lexer {
 public:
  explicit Lexer(const std::string& source);

  const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(place_ + ahead, tokens_.size() - 1)];
  }
  // Returns whether the token at that position is a name or a sign with this text.
  bool sees(std::string_view text, size_t ahead = 0) const;
  // Consumes the next token if it has this text.
  bool accept(std::string_view text);
  void expect(std::string_view text);
  std::string take(Token::Kind kind);
  [[noreturn]] void refuse(std::string_view expected) const;

  // Runs `parse` one level deeper, and refuses nesting that could overflow the stack.
  template <typename Parse>
  auto nested(const Parse& parse) {
    if (++depth_ > kMaxDepth) refuse("less nesting");
    auto result = parse();
    --depth_;
    return result;
  }

 private:
  static constexpr int kMaxDepth = 64;

  void read_tag(std::string_view& rest, std::string_view closing);

  std::vector<Token> tokens_;
  size_t place_ = 0;
  int depth_ = 0;
};

}  // namespace rt::jinja
