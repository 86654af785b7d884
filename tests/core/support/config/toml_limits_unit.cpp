#include "config/toml_limits.h"

#include "unit.h"

namespace runtime {
namespace {

std::string repeated(const std::string& text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

// Returns 0 for text within the limits.
size_t line_past_limit(const std::string& toml) {
  try {
    check_toml_limits(toml);
  } catch (const LimitExceeded& error) {
    return error.line;
  }
  return 0;
}

TEST_CASE("TOML may reach each limit, but not pass it") {
  CHECK(line_past_limit("\na = " + repeated("[{", 8)) == 0);
  CHECK(line_past_limit("\na = " + repeated("[{", 8) + "[") == 2);
  CHECK(line_past_limit(repeated(repeated("a.", 63) + "a = 1.5\n", 2)) == 0);
  CHECK(line_past_limit(repeated("a.", 64) + "a = 1") == 1);
  CHECK(line_past_limit(repeated("a = []\n", 4096)) == 0);
  CHECK(line_past_limit(repeated("a = []\n", 4097)) == 4097);
}

TEST_CASE("strings and comments neither count towards TOML's limits nor hide what follows") {
  const std::string deep = repeated("[", 17);
  for (const std::string& value : {"\"\\\"" + deep + "\"", "'" + deep + "\\'", "1 # '" + deep,
                                   "'''" + deep + "''''", R"(""")" + deep + R"(""""")"}) {
    INFO(value);
    CHECK(line_past_limit("a = " + value) == 0);
    CHECK(line_past_limit("a = " + value + "\nb = " + deep) == 2);
  }
}

}  // namespace
}  // namespace runtime
