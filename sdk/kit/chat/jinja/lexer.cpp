#include "lexer.h"

#include <runtime/kit/tokenizers/text.hpp>

namespace rt::jinja {
namespace {

// Evaluation recurses, at worst once per token.
constexpr size_t kMaxTokens = 1 << 13;
constexpr size_t kMaxSourceBytes = 1 << 20, kMaxNameBytes = 256;

// Returns where the first tag or comment opens, or the text's size.
size_t find_opening(std::string_view text) {
  for (size_t at = 0; at + 1 < text.size(); ++at) {
    const char next = text[at + 1];
    if (text[at] == '{' && (next == '{' || next == '%' || next == '#')) return at;
  }
  return text.size();
}

std::string_view take_while(std::string_view& rest, int (*belongs)(int)) {
  const auto* end = std::ranges::find_if(rest, [&](unsigned char c) { return belongs(c) == 0; });
  const std::string_view taken(rest.begin(), end);
  rest.remove_prefix(taken.size());
  return taken;
}

std::string take_string(std::string_view& rest) {
  const char quote = rest[0];
  std::string text;
  for (size_t i = 1; i < rest.size(); ++i) {
    if (rest[i] == quote) {
      rest.remove_prefix(i + 1);
      return text;
    }
    if (rest[i] != '\\' || i + 1 == rest.size()) {
      text += rest[i];
      continue;
    }
    const size_t escape = std::string_view("ntr\\'\"").find(rest[++i]);
    if (escape == std::string_view::npos) rt::refuse("the escape \\", rest[i], " is not supported");
    text += "\n\t\r\\'\""[escape];
  }
  rt::refuse("a string has no end");
}

}  // namespace

Lexer::Lexer(const std::string& source) {
  if (source.size() > kMaxSourceBytes) rt::refuse("it has over ", kMaxSourceBytes, " bytes");
  const std::string lines = tokenizers::replace_all(source, "\r\n", "\n");
  std::string_view rest = lines;
  if (rest.ends_with('\n')) rest.remove_suffix(1);
  while (!rest.empty()) {
    const size_t open = find_opening(rest);
    std::string_view text = rest.substr(0, open);
    const std::string opening(rest.substr(open, 2));
    const bool is_block = opening == "{%" || opening == "{#";
    rest.remove_prefix(open + opening.size());

    // This implements Jinja's lstrip_blocks and trim_blocks.
    const size_t offset = text.data() - lines.data(), kept = text.find_last_not_of(" \t") + 1;
    if (rest.starts_with('-')) {
      text = tokenizers::trim_end(text);
    } else if (is_block && !rest.starts_with('+') &&
               (offset + kept == 0 || lines[offset + kept - 1] == '\n')) {
      text = text.substr(0, kept);
    }
    if (rest.starts_with('-') || rest.starts_with('+')) rest.remove_prefix(1);
    if (!text.empty()) tokens_.push_back({Token::kText, std::string(text)});
    if (opening == "{#") {
      if (rest.find("#}") == std::string_view::npos) rt::refuse("a comment has no end");
      rest.remove_prefix(rest.find("#}") + 2);
    } else if (!opening.empty()) {
      tokens_.push_back({Token::kSign, opening});
      read_tag(rest, is_block ? "%}" : "}}");
    }
    if (!opening.empty() && rest.data()[-3] == '-') {
      rest = tokenizers::trim_start(rest);
    } else if (is_block && rest.starts_with('\n')) {
      rest.remove_prefix(1);
    }
  }
  if (tokens_.size() > kMaxTokens) rt::refuse("it has over ", kMaxTokens, " tokens");
  tokens_.push_back({Token::kEnd, "the end"});
}

void Lexer::read_tag(std::string_view& rest, std::string_view closing) {
  for (int64_t braces = 0;;) {
    rest = tokenizers::trim_start(rest);
    if (rest.empty()) rt::refuse("a tag lacks its ", closing);
    if (const size_t dash = rest.starts_with('-') ? 1 : 0;
        braces == 0 && rest.substr(dash).starts_with(closing)) {
      rest.remove_prefix(dash + 2);
      tokens_.push_back({Token::kSign, std::string(closing)});
      return;
    }
    const auto in_name = [](int c) { return c == '_' ? 1 : std::isalnum(c); };
    if (rest[0] == '"' || rest[0] == '\'') {
      tokens_.push_back({Token::kString, take_string(rest)});
    } else if (const std::string_view digits = take_while(rest, std::isdigit); !digits.empty()) {
      if (digits.size() > 9) rt::refuse("the number ", digits, " is too large");
      tokens_.push_back({Token::kNumber, std::string(digits)});
    } else if (const std::string_view name = take_while(rest, in_name); !name.empty()) {
      if (name.size() > kMaxNameBytes) rt::refuse("a name has over ", kMaxNameBytes, " letters");
      tokens_.push_back({Token::kName, std::string(name)});
    } else {
      const bool is_pair = rest.starts_with("//") ||
                           (rest.substr(1).starts_with('=') &&
                            std::string_view("=!<>").find(rest[0]) != std::string_view::npos);
      braces += rest[0] == '{' ? 1 : rest[0] == '}' ? -1 : 0;
      tokens_.push_back({Token::kSign, std::string(rest.substr(0, is_pair ? 2 : 1))});
      rest.remove_prefix(tokens_.back().text.size());
    }
  }
}

bool Lexer::sees(std::string_view text, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::kName || token.kind == Token::kSign) && token.text == text;
}

bool Lexer::accept(std::string_view text) {
  if (!sees(text)) return false;
  ++place_;
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) refuse(text);
}

std::string Lexer::take(Token::Kind kind) {
  if (peek().kind != kind) refuse("a name or a value");
  return tokens_[place_++].text;
}

void Lexer::refuse(std::string_view expected) const {
  rt::refuse("got ", tokenizers::to_valid_utf8(peek().text.substr(0, 40)), ", expected ", expected);
}

}  // namespace rt::jinja
