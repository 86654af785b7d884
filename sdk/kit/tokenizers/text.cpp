#include <runtime/kit/tokenizers/text.hpp>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace rt::tokenizers {
namespace {

const uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.empty() ? "" : text.data());
}

// Stops and returns false at the first invalid UTF-8 sequence.
template <typename Visit>
bool for_each_character(std::string_view text, const Visit& visit) {
  for (int32_t code_point = 0; !text.empty();) {
    const auto size = utf8proc_iterate(bytes_of(text), std::ssize(text), &code_point);
    if (size <= 0) return false;
    visit(code_point, text.substr(0, size));
    text.remove_prefix(size);
  }
  return true;
}

std::string composed(std::string_view text, int further_options) {
  uint8_t* bytes = nullptr;
  const auto size = utf8proc_map(
      bytes_of(text), std::ssize(text), &bytes,
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | further_options));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(bytes, std::free);
  if (size < 0) rt::fail("cannot normalise text: ", utf8proc_errmsg(size));
  return {bytes, bytes + size};
}

bool is_space(int32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return (code_point >= '\t' && code_point <= '\r') || code_point == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

std::string pcre_message(int code) {
  std::array<uint8_t, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

bool is_utf8(std::string_view bytes) {
  return for_each_character(bytes, [](int32_t /*code_point*/, std::string_view /*bytes*/) {});
}

std::string checked_text(std::string_view bytes, const std::string& name) {
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  if (!is_utf8(bytes) || bytes.find('\0') != std::string_view::npos)
    rt::refuse(name, " is not UTF-8 text; save it as UTF-8");
  return std::string(bytes);
}

std::string utf8_of(int32_t code_point) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(code_point, bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

std::vector<std::string> characters(std::string_view text) {
  std::vector<std::string> all;
  for_each_character(text,
                     [&](int32_t /*code_point*/, std::string_view one) { all.emplace_back(one); });
  return all;
}

std::string to_valid_utf8(std::string_view bytes) {
  std::string text;
  const auto copy = [&](int32_t /*code_point*/, std::string_view one) {
    text += one;
    bytes.remove_prefix(one.size());
  };
  for (; !for_each_character(bytes, copy); bytes.remove_prefix(1)) text += "\uFFFD";
  return text;
}

std::string nfc(std::string_view text) {
  return composed(text, 0);
}

std::string nfkc(std::string_view text) {
  return composed(text, UTF8PROC_COMPAT);
}

std::string_view trim_start(std::string_view text) {
  int32_t code_point = 0;
  while (!text.empty()) {
    const auto size = utf8proc_iterate(bytes_of(text), std::ssize(text), &code_point);
    if (size <= 0 || !is_space(code_point)) break;
    text.remove_prefix(size);
  }
  return text;
}

std::string_view trim_end(std::string_view text) {
  while (!text.empty()) {
    size_t last = text.size() - 1;
    while (last > 0 && (text[last] & 0xC0) == 0x80) --last;
    if (!trim_start(text.substr(last)).empty()) break;
    text = text.substr(0, last);
  }
  return text;
}

std::string replace_all(std::string_view text, std::string_view old, std::string_view by) {
  std::string result;
  for (size_t at = 0; !old.empty() && (at = text.find(old)) != std::string_view::npos;) {
    result.append(text.substr(0, at)).append(by);
    text.remove_prefix(at + old.size());
  }
  return result.append(text);
}

std::string lower_case(std::string_view text) {
  constexpr int32_t kDottedCapitalI = 0x130;  // the only letter that lowercases to two
  std::string lower;
  for_each_character(text, [&](int32_t code_point, std::string_view /*bytes*/) {
    lower += code_point == kDottedCapitalI ? "i\u0307" : utf8_of(utf8proc_tolower(code_point));
  });
  return lower;
}

Regex::Regex(const std::string& pattern) {
  int error = 0;
  size_t place = 0;
  // \C matches one byte, and so would cut characters in two.
  pcre2_code* code =
      pcre2_compile(bytes_of(pattern), pattern.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &error, &place, nullptr);
  if (code == nullptr)
    rt::refuse("the pattern ", pattern, " is not supported: ", pcre_message(error));
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // if this fails, matching is only slower
  code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
}

std::vector<std::string_view> Regex::matches(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  std::vector<std::string_view> found;
  for (size_t from = 0; from < text.size();) {
    const int result =
        pcre2_match(static_cast<pcre2_code*>(code_.get()), bytes_of(text), text.size(), from,
                    PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) rt::refuse("cannot split text into words: ", pcre_message(result));
    const size_t* ends = pcre2_get_ovector_pointer(match.get());
    found.push_back(text.substr(ends[0], ends[1] - ends[0]));
    from = ends[1];
  }
  return found;
}

int64_t id_of(const Json& value) {
  if (!value.is_number_integer() || value.get<uint64_t>() > INT32_MAX)
    rt::refuse("got the id ", to_valid_utf8(value.dump().substr(0, 40)), ", expected 0 to ",
               INT32_MAX);
  return value;
}

bool is_among(std::string_view name, Names names) {
  return std::ranges::find(names, name) != names.end();
}

void check_keys(const Json& object, const std::string& what, Names known) {
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (!value.is_null() && !is_among(key, known))
      rt::refuse(what, " has the unknown key ", Json(key), "; remove it if it changes no ids");
  }
}

void with_file_context(const files::Path& path, const std::function<void()>& work) {
  try {
    work();
  } catch (const Json::exception& error) {
    rt::refuse(path.string(), " is not what a tokenizer saves (",
               to_valid_utf8(std::string_view(error.what()).substr(0, 300)),
               "); name the model's own, or download it again");
  } catch (const rt::Error& error) {
    throw rt::Error(error.code(),
                    rt::text(path.string(), " cannot be used: ",
                             to_valid_utf8(std::string_view(error.what()).substr(0, 500))));
  }
}

void with_json(const files::Path& path, const std::function<void(const Json&)>& use) {
  const std::string text = files::read_json(path);
  with_file_context(path, [&] { use(Json::parse(text)); });
}

}  // namespace rt::tokenizers
