#include "harness/commands.h"
#include "harness/decoder.h"

namespace {

const std::string kDerives = " model.derived_key=one ";

struct Deriving : Decoder {
  Deriving() { write("tool.txt", "gain 1.5"); }

  size_t calls() const { return read_text(*this / "calls.txt").size(); }
  fs::path saved(int step) const {
    return *this / ("run/checkpoints/step-" + std::to_string(step)) / "graph.json";
  }
  Outcome run(const std::string& settings) const {
    return succeeds("run exp.toml run.dir=run checkpoint.every_steps=1" + kDerives + settings);
  }
};

}  // namespace

// TCPStore's other server, on libuv, takes at most 8 MiB.
TEST_CASE_FIXTURE(Deriving, "one rank derives a file of 40 MB and all ranks compute with it") {
  const double expected = metrics(train(kDerives))[0]["loss"];
  CHECK(metrics(train(""))[0]["loss"] != Approx(expected).epsilon(1e-3));
  const std::string text = std::string(size_t{40} << 20, 'x') + "\r\n\xff 1.5";
  write("tool.txt", text);
  run("train.steps=1 --nproc 3 --strategy ddp");
  CHECK(metrics(*this / "run")[0]["loss"] == Approx(expected).epsilon(1e-5));
  CHECK(calls() == 2);
  CHECK((read_text(saved(1)) == text));
  const json manifest = json::parse(read_text(saved(1).parent_path() / "manifest.json"));
  CHECK(manifest["derived_files"]["graph.json"]["key"] == "one");
}

TEST_CASE_FIXTURE(Deriving, "every command takes a derived file from the run's checkpoint") {
  succeeds("export " + train("").string() + " base");
  const std::string lora = " model.from=base lora.targets=[*.up] ";
  const json expected = metrics(train(kDerives + lora));
  run(lora + "train.steps=2");
  fs::remove(*this / "tool.txt");
  run(lora + "checkpoint.export=true --nproc 2 --strategy fsdp");
  CHECK(metrics(*this / "run")[2]["loss"] == Approx(expected[2]["loss"]).epsilon(1e-5));
  val_loss(*this, "", "run/config.toml --nproc 2");
  succeeds("plan run/config.toml --nproc 2");
  succeeds("prepare run/config.toml --out prepared --nproc 2");
  CHECK(read_text(*this / "prepared/gain.txt") == "1.5");
  succeeds("export run merged --merge");
  for (const char* folder : {"merged", "run/export"}) {
    CHECK(fs::exists(*this / folder));
    CHECK_FALSE(fs::exists(*this / folder / "graph.json"));
  }
  const fs::path branch = train(kDerives + lora + "checkpoint.resume=run/checkpoints/step-2");
  CHECK(read_text(branch / "checkpoints/step-3/graph.json") == "gain 1.5");
  CHECK(calls() == 2);
}

TEST_CASE_FIXTURE(Deriving, "a derived file is made again only if no intact one has its key") {
  run("train.steps=2");
  write("tool.txt", "gain 2");
  write(saved(2), "gain 7.5");
  CHECK(run("").mentions("graph.json: damaged") == 1);
  CHECK(read_text(saved(3)) == "gain 1.5");
  CHECK(calls() == 1);
  run("train.steps=4 model.derived_key=two checkpoint.allow_changes=model.derived_key");
  CHECK(read_text(saved(4)) == "gain 2");
  CHECK(calls() == 2);
}

TEST_CASE_FIXTURE(Deriving, "a file that cannot be derived ends all ranks with one message") {
  for (const char* name : {"../graph.json", "manifest.json", "config.json"}) {
    const Outcome outcome = command("run exp.toml model.derived_name=" + (name + kDerives));
    CHECK(outcome.status == 1);
    CHECK_MESSAGE(outcome.mentions(name) == 1, outcome.err);
  }
  fs::remove(*this / "tool.txt");
  fs::remove(*this / "calls.txt");
  refuses("run exp.toml --nproc 3 --strategy ddp" + kDerives, {"the tool is missing"});
  CHECK(calls() == 1);
}

TEST_CASE_FIXTURE(Deriving, "a model that derives a file passes the plugin checks") {
  succeeds("check " + build_dir() + "/tests/fixtures/decoder.so --config exp.toml" + kDerives +
           "model.mixes_rows=somewhere");
}
