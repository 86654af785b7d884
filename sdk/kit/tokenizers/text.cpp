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

// utf8proc_map would take quadratic time to sort a long run of combining marks.
std::string in_normal_form(std::string_view text, int form) {
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < 0x80; })) return std::string(text);
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | form);
  std::vector<int32_t> points;
  std::array<int32_t, 32> parts{};  // the longest decomposition has 18
  const bool is_valid = for_each_character(text, [&](int32_t point, std::string_view /*bytes*/) {
    const auto count = utf8proc_decompose_char(point, parts.data(), parts.size(), options, nullptr);
    points.insert(points.end(), parts.begin(), parts.begin() + count);
  });
  if (!is_valid) rt::fail("cannot normalise text that is not UTF-8");
  const auto class_of = [](int32_t point) { return utf8proc_get_property(point)->combining_class; };
  for (auto run = points.begin(); run != points.end();) {
    const auto end = std::ranges::find(run, points.end(), 0, class_of);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, class_of);
    run = end == run ? end + 1 : end;
  }
  points.resize(utf8proc_normalize_utf32(points.data(), std::ssize(points), options));
  std::string normal;
  for (const int32_t point : points) normal += utf8_of(point);
  return normal;
}

// `bytes` starts with an invalid sequence. Returns how many bytes of it could begin a character.
size_t unfinished_size(std::string_view bytes) {
  for (size_t size = std::min<size_t>(bytes.size(), 3); size > 1; --size) {
    const std::string finished = std::string(bytes.substr(0, size)) + "\x80\x80";
    int32_t code_point = 0;
    if (utf8proc_iterate(bytes_of(finished), std::ssize(finished), &code_point) > 0) return size;
  }
  return 1;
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

std::string_view first_character(std::string_view text) {
  size_t size = 1;
  while (size < text.size() && !starts_character(text[size])) ++size;
  return text.substr(0, size);
}

std::string_view last_character(std::string_view text) {
  size_t start = text.empty() ? 0 : text.size() - 1;
  while (start > 0 && !starts_character(text[start])) --start;
  return text.substr(start);
}

std::vector<std::string> characters(std::string_view text) {
  std::vector<std::string> all;
  for_each_character(text,
                     [&](int32_t /*code_point*/, std::string_view one) { all.emplace_back(one); });
  return all;
}

std::vector<std::string_view> graphemes(std::string_view text) {
  std::vector<std::string_view> all;
  int32_t previous = 0, state = 0;
  for_each_character(text, [&](int32_t code_point, std::string_view one) {
    if (all.empty() || utf8proc_grapheme_break_stateful(previous, code_point, &state)) {
      all.push_back(one);
    } else {
      all.back() = {all.back().begin(), one.end()};
    }
    previous = code_point;
  });
  return all;
}

std::string to_valid_utf8(std::string_view bytes) {
  std::string text;
  const auto copy = [&](int32_t /*code_point*/, std::string_view one) {
    text += one;
    bytes.remove_prefix(one.size());
  };
  for (; !for_each_character(bytes, copy); bytes.remove_prefix(unfinished_size(bytes)))
    text += "\uFFFD";
  return text;
}

std::string nfc(std::string_view text) {
  return in_normal_form(text, UTF8PROC_COMPOSE);
}

std::string nfkc(std::string_view text) {
  return in_normal_form(text, UTF8PROC_COMPOSE | UTF8PROC_COMPAT);
}

std::string nfd(std::string_view text) {
  return in_normal_form(text, UTF8PROC_DECOMPOSE);
}

std::string nfkd(std::string_view text) {
  return in_normal_form(text, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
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
  while (!text.empty() && trim_start(last_character(text)).empty())
    text.remove_suffix(last_character(text).size());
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
  for (size_t from = 0; !text.empty() && from <= text.size();) {
    const auto search = [&](uint32_t options) {
      return pcre2_match(static_cast<pcre2_code*>(code_.get()), bytes_of(text), text.size(), from,
                         PCRE2_NO_UTF_CHECK | options, match.get(), nullptr);
    };
    int result = search(0);
    // The interpreter backtracks on the heap, so it can repeat a group far more often.
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = search(PCRE2_NO_JIT);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) rt::refuse("cannot split text into words: ", pcre_message(result));
    const size_t* ends = pcre2_get_ovector_pointer(match.get());
    if (!found.empty() && found.back().end() == text.begin() + ends[1]) {
      from += std::max<size_t>(first_character(text.substr(from)).size(), 1);
    } else {
      found.push_back(text.substr(ends[0], ends[1] - ends[0]));
      from = ends[1];
    }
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
