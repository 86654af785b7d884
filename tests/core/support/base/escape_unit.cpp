#include <nlohmann/json.hpp>
#include <random>

#include "base/escape.h"
#include "unit.h"

namespace runtime {

TEST_CASE("any bytes become UTF-8 and come back") {
  const std::vector<std::string> pieces{"a",    "\n",   "é",        "\xe9",     "\xf4\x8f\xbf\xa9",
                                        "\xf4", "\x8f", "\xc0\x80", "\xed\xa0", "😀"};
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::string bytes;
    for (int i = 0; i < trial % 7; ++i) bytes += pieces[random() % pieces.size()];
    CHECK_NOTHROW(nlohmann::json(to_utf8(bytes) + printable(bytes)).dump());
    CHECK(from_utf8(to_utf8(bytes)) == bytes);
  }
  CHECK(to_utf8("naïve 😀") == "naïve 😀");
}

TEST_CASE("a log shows control characters as escapes") {
  CHECK(printable("é\r\x1b\xff\xc2\x9b") == "é\\u000d\\u001b\\xff\\u009b");
  CHECK(printable("a\nb\n  c") == "a\n  b\n  c");
}

}  // namespace runtime
