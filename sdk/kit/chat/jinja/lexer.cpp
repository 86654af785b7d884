#include "lexer.h"

#include <charconv>

#include <runtime/kit/tokenizers/text.hpp>

namespace rt::jinja {
namespace {

constexpr size_t kMaxTokens = 1 << 15;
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

// Returns an integer or a float, or nothing. After a dot, as in `a.0.1`, only an integer can
// follow.
std::string_view take_number(std::string_view& rest, bool follows_dot) {
  const std::string_view start = rest;
  const auto take_digits_after = [&](std::string_view lead) {
    if (rest.starts_with(lead) && rest.size() > lead.size() &&
        std::isdigit(static_cast<unsigned char>(rest[lead.size()])) != 0) {
      rest.remove_prefix(lead.size());
      take_while(rest, std::isdigit);
      return true;
    }
    return false;
  };
  if (take_digits_after("") && !follows_dot) {
    take_digits_after(".");
    for (const char* lead : {"e", "e-", "e+"}) {
      if (take_digits_after(lead)) break;
    }
  }
  return start.substr(0, start.size() - rest.size());
}

// `rest` starts after a backslash. As in Python, an unknown escape stays as it is.
std::string take_escape(std::string_view& rest) {
  const char letter = rest[0];
  if (letter == 'N' || (letter >= '0' && letter <= '7'))
    rt::refuse("the escape \\", letter, " is not supported");
  if (const size_t at = std::string_view("ntrabfv\\'\"\n").find(letter);
      at != std::string_view::npos) {
    rest.remove_prefix(1);
    return letter == '\n' ? "" : std::string(1, "\n\t\r\a\b\f\v\\'\""[at]);
  }
  const size_t kind = std::string_view("xuU").find(letter);
  if (kind == std::string_view::npos) return "\\";
  const std::string_view digits = rest.substr(1, 2U << kind);
  uint32_t code = 0;
  if (digits.size() != 2U << kind ||
      std::from_chars(digits.begin(), digits.end(), code, 16).ptr != digits.end() ||
      code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
    rt::refuse("the escape \\", letter, " is not followed by a character's code");
  rest.remove_prefix(1 + digits.size());
  return tokenizers::utf8_of(static_cast<int32_t>(code));
}

std::string take_string(std::string_view& rest) {
  const char quote = rest[0];
  std::string text;
  for (rest.remove_prefix(1); !rest.empty();) {
    const char next = rest[0];
    rest.remove_prefix(1);
    if (next == quote) return text;
    text += next == '\\' && !rest.empty() ? take_escape(rest) : std::string(1, next);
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
    } else if (const std::string_view digits = take_number(
                   rest, tokens_.back().kind == Token::kSign && tokens_.back().text == ".");
               !digits.empty()) {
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
