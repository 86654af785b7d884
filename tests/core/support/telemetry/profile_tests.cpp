#include "harness/workspace.h"

TEST_CASE_FIXTURE(Workspace, "a profile has a span for each unit and collective of its window") {
  const fs::path run = train(
      "train.steps=5 profile.first_step=2 profile.steps=2 profile.ranks=1 log.events=true "
      "--strategy fsdp --nproc 2 strategy.fsdp.offload=true");
  CHECK_FALSE(fs::exists(run / "logs/trace-0.json"));
  std::map<std::string, int> spans, expected;
  const json trace = json::parse(read_text(run / "logs/trace-1.json"));
  for (const json& event : trace["traceEvents"]) {
    if (event.value("ph", "") == "X" && event["dur"] > 0) ++spans[event["name"]];
  }
  for (const json& event : read_json_lines(run / "logs/events-1.jsonl")) {
    if (event["step"] != 2 && event["step"] != 3) continue;
    if (event.contains("unit"))
      ++expected[event["event"].get<std::string>() + " " + event["unit"].get<std::string>()];
    if (event["event"] == "start") ++expected["wait for " + event["operation"].get<std::string>()];
  }
  CHECK(expected.size() == 11);
  for (const auto& [name, count] : expected) CHECK_MESSAGE(spans[name] == count, name);
  CHECK(spans["step 1"] + spans["step 4"] == 0);
  CHECK(spans["step 2"] + spans["step 3"] + spans["update"] == 4);
  CHECK(spans["copy"] > 0);
  CHECK(spans["aten::addmm"] + spans["matmul"] > 0);
}

TEST_CASE_FIXTURE(Workspace, "a profile that the run cuts short or misses is not lost silently") {
  CHECK(fs::exists(train("profile.first_step=3") / "logs/trace-0.json"));
  CHECK(succeeds("run exp.toml profile.first_step=4").mentions("there is no profile") == 1);
  refuses("run exp.toml profile.steps=2", {"profile.first_step", "missing"});
  refuses("run exp.toml profile.first_step=1 profile.ranks=1", {"profile.ranks", "0 to 0"});
  refuses("run exp.toml profile.first_step=1 profile.output=nvtx run.device=cpu", {"needs a GPU"});
}
