#include "config/document.h"

#include "base/scratch_folder.h"
#include "unit.h"

namespace runtime {
namespace {

struct ConfigFiles : ScratchFolder {
  fs::path write(const std::string& name, const std::string& text) const {
    fs::create_directories((path() / name).parent_path());
    write_file(path() / name, text);
    return path() / name;
  }
  Document read(const std::string& text) const { return Document(write("exp.toml", text)); }
};

TomlValues flattened(const Document& document) {
  TomlValues values;
  for (const auto& [name, section] : document.sections()) {
    for (const auto& [key, entry] : section.entries)
      values[name + "." + key] = to_toml(entry.value);
  }
  return values;
}

TEST_CASE_FIXTURE(ConfigFiles, "a file overrides the one that it extends, key by key") {
  write("shared/base.toml", "[train]\nsteps = 1\nepochs = 2\n[log]\nevents = true");
  const Document document = read("extends = 'shared/base.toml'\n[train]\nsteps = 3");
  CHECK(flattened(document) ==
        TomlValues{{"train.steps", "3"}, {"train.epochs", "2"}, {"log.events", "true"}});

  const RawSection train = document.section("train");
  const Origin &steps = train.entries.at("steps").origin,
               &epochs = train.entries.at("epochs").origin;
  CHECK(steps.where.ends_with("/exp.toml:3"));
  CHECK(epochs.where.ends_with("/shared/base.toml:3"));
  CHECK(epochs.folder == path() / "shared");
  CHECK(steps.layer > epochs.layer);
}

TEST_CASE_FIXTURE(ConfigFiles, "a bad config file is rejected with its line") {
  CHECK_REJECTS("exp.toml:2", read("[train]\nsteps = = 1"));
  CHECK_REJECTS("exp.toml:1", read("steps = 1"));
  CHECK_REJECTS("exp.toml:2", read("[run]\ndir = \"a\\u0000\""));
  CHECK_REJECTS("exp.toml:1", read("extends = 'absent.toml'"));
  write("loop.toml", "\nextends = 'exp.toml'");
  CHECK_REJECTS("loop.toml:2", read("extends = 'loop.toml'"));
}

TEST_CASE_FIXTURE(ConfigFiles, "an override sets a key, or one entry of a table") {
  Document document = read("[train]\nsteps = 1\n[optimizer]\nlr_scale = {a.b = 1, c = 2}");
  for (const char* assignment : {"train.steps=2", "train.steps=3", "run.dir=x=y",
                                 "optimizer.lr_scale.'a.b'=4", "strategy.tp.size=2"})
    document.apply_override(assignment);
  CHECK(flattened(document) == TomlValues{{"train.steps", "3"},
                                          {"run.dir", R"("x=y")"},
                                          {"optimizer.lr_scale", R"({"a.b" = 4, c = 2})"},
                                          {"strategy.tp.size", "2"}});
  for (const char* assignment : {"steps=1", "train.steps", "strategy.tp=2"})
    CHECK_REJECTS(assignment, document.apply_override(assignment));
}

TEST_CASE_FIXTURE(ConfigFiles, "--strategy keeps the options of those it lists, and drops others") {
  Document document = read("[strategy.fsdp]\nprefetch = 2\n[strategy.pp]\nsize = 2");
  document.replace_strategies("fsdp,tp=4");
  CHECK(flattened(document) ==
        TomlValues{{"strategy.fsdp.prefetch", "2"}, {"strategy.tp.size", "4"}});
  CHECK_REJECTS("strategy.tp", document.replace_strategies("tp,tp=2"));
  document.replace_strategies("none");
  CHECK(document.sections().empty());
}

TEST_CASE("a value that is written as TOML reads back with the same type") {
  Value::Table table;
  table.set("a b", {1.5});
  for (const Value& value : {Value{true},
                             {INT64_MIN},
                             {2.0},
                             {1e-300},
                             {std::string("\"\\\n\té\xff")},
                             {Value::List{{int64_t{1}}, {Value::List{}}}},
                             {table}})
    CHECK_MESSAGE((parse_value(to_toml(value)) == value), to_toml(value));
  CHECK_FALSE(parse_value("bare").has_value());
  CHECK_FALSE(parse_value("1\nother = 2").has_value());
}

}  // namespace
}  // namespace runtime
