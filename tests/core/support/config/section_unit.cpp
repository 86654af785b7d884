#include "config/section.h"

#include <runtime/option.hpp>

#include "unit.h"

namespace runtime {
namespace {

Section example_section(const RawSection& raw) {
  using rt::Option;
  return {
      "example",
      {Option::integer("steps", "").defaults_to("8").at_least(1).at_most(9).instead_of("epochs"),
       Option::real("epochs", "").above(0).below(2).instead_of("steps"),
       Option::string("kind", "").one_of("linear|cosine"), Option::string("names", "").list(),
       Option::string("label", ""), Option::path("file", "")},
      raw};
}

TEST_CASE("a section fills in defaults, and converts integers and single items") {
  const Section defaults = example_section({});
  CHECK(defaults.get<int64_t>("steps") == 8);
  CHECK_FALSE(defaults.is_given("steps"));
  CHECK_FALSE(defaults.has("kind"));

  const Section given = example_section(raw_section({{"epochs", "1"}, {"names", "'a'"}}));
  CHECK(given.to_toml() == "[example]\nepochs = 1.0\nnames = [\"a\"]\n");
}

TEST_CASE("a section rejects a value of the wrong type or out of range, and names its key") {
  const std::vector<std::pair<std::string, std::string>> bad{
      {"steps", "0"},  {"steps", "10"},   {"steps", "1.0"},      {"steps", "'1'"},
      {"epochs", "0"}, {"epochs", "2"},   {"epochs", "nan"},     {"kind", "'cos'"},
      {"file", "''"},  {"label", "true"}, {"names", "['a', 1]"}, {"stpes", "1"}};
  for (const auto& [key, text] : bad)
    CHECK_REJECTS(("example." + key).c_str(), example_section(raw_section({{key, text}})));
  for (const char* text : {"1", "9"})
    CHECK_NOTHROW(example_section(raw_section({{"steps", text}})));
  CHECK_REJECTS("\"steps\"", example_section(raw_section({{"stpes", "1"}})));
  CHECK_REJECTS("example.size",
                Section("example", {rt::Option::integer("size", "").required()}, {}));
}

TEST_CASE("of two alternatives the later wins, and one file may not set both") {
  RawSection raw = raw_section({{"steps", "2"}, {"epochs", "0.5"}});
  CHECK_REJECTS("epochs", example_section(raw));
  raw.entries.at("epochs").origin.layer = 1;
  CHECK(example_section(raw).to_toml() == "[example]\nepochs = 0.5\n");
  raw.entries.at("steps").origin.layer = 2;
  CHECK(example_section(raw).to_toml() == "[example]\nsteps = 2\n");
}

TEST_CASE("a path is relative to its file, and text on the command line needs no quotes") {
  RawSection raw = raw_section({{"file", "'a/b'"}, {"label", "1e3"}, {"names", "''"}});
  raw.entries.at("file").origin.folder = "/configs";
  raw.entries.at("label").typed = "1e3";
  raw.entries.at("names").typed = "[a*, b.?]";
  const Section section = example_section(raw);
  CHECK(section.get<std::string>("file") == "/configs/a/b");
  CHECK(section.get<std::string>("label") == "1e3");
  CHECK(section.list<std::string>("names") == std::vector<std::string>{"a*", "b.?"});
}

TEST_CASE("the differences of two configs include keys that only one has") {
  std::string found;
  for (const auto& [key, first, second] :
       differences({{"a", "1"}, {"b", "2"}, {"c", "3"}}, {{"b", "2"}, {"c", "4"}, {"d", "5"}}))
    found += fmt::format("{} {} {};", key, first, second);
  CHECK(found == "a 1 unset;c 3 4;d unset 5;");
}

}  // namespace
}  // namespace runtime
