#include <csignal>

#include "harness/resumable.h"

TEST_CASE_FIXTURE(Resumable, "the newest and the best checkpoints are kept") {
  succeeds("run exp.toml train.steps=11 checkpoint.every_steps=3 checkpoint.keep=2");
  CHECK(saved() == Names{"step-9", "step-11"});
  CHECK_FALSE(fs::exists(train("checkpoint.enabled=false") / "checkpoints"));
  refuses("run exp.toml checkpoint.keep_best=1", {"checkpoint.keep_best", "[validation]"});

  // The learning rate is so high that the loss goes up and down.
  const std::string command =
      "run exp.toml run.dir=best optimizer.lr=4 optimizer.clip_norm=1 validation.every_steps=1" +
      kValidation +
      "checkpoint.keep=1 "
      "checkpoint.keep_best=2 train.steps=";
  succeeds(command + "5");
  succeeds(command + "12");
  std::vector<json> lines = metrics(*this / "best", "val_loss");
  std::ranges::sort(lines, {}, [](const json& line) { return line["val_loss"].get<double>(); });
  const Names expected{"step-12", "step-" + lines[0]["step"].dump(),
                       "step-" + lines[1]["step"].dump()};
  CHECK(expected != Names{"step-11", "step-12"});
  CHECK(saved(*this / "best/checkpoints") == expected);
}

TEST_CASE_FIXTURE(Resumable, "a run saves by the clock and stops at its time limit") {
  const Outcome outcome = command(
      "run exp.toml --nproc 2 --strategy fsdp train.steps=1000000 checkpoint.every_seconds=0.5 "
      "run.time_limit_seconds=4");
  CHECK(outcome.status == 128 + SIGALRM);
  CHECK(outcome.mentions("by run.time_limit_seconds") == 1);
  CHECK(saved().size() >= 3);
  CHECK(saved().size() <= 9);
  CHECK(newest_step() == metrics(run).back()["step"]);
}

TEST_CASE_FIXTURE(Resumable, "a stalled writer saves the same bytes while training continues") {
  const std::string command = run_six + "checkpoint.every_steps=3 --nproc 2 --strategy fsdp ";
  succeeds(command + "checkpoint.async=false run.dir=waited");
  const Outcome outcome = start(command, with_disk("slow step-3.partial/rank")).finish();
  CHECK(outcome.err.find("step 6/6") < outcome.err.find("saved "));
  CHECK(metrics(run)[3]["save_seconds"] < 1);
  for (const char* file :
       {"checkpoints/step-3/rank-00000.safetensors", "checkpoints/step-3/rank-00001.safetensors"}) {
    CHECK((read_text(run / file) == read_text(*this / "waited" / file)));
  }
}

TEST_CASE_FIXTURE(Resumable, "saving takes no more memory than its cap and does not grow") {
  // This model has 19 MiB of state.
  const std::string settings =
      "optimizer.name=adamw model.hidden_size=252 model.intermediate_size=1024 train.steps=12 "
      "train.batch_samples=9 checkpoint.keep=1 ";
  const auto peak = [](const fs::path& folder, int step) {
    return metrics(folder).at(step - 1)["peak_tensor_bytes"].get<int64_t>();
  };
  const fs::path unsaved = train(settings);
  const fs::path capped = train(settings + "checkpoint.every_steps=2 checkpoint.staging_mib=5");
  const fs::path whole = train(settings + "checkpoint.every_steps=2");
  constexpr int64_t kSlack = 64 << 10;  // for the batches that are read ahead
  CHECK(peak(capped, 12) <= peak(unsaved, 12) + (5 << 20) + kSlack);
  CHECK(peak(whole, 12) > peak(unsaved, 12) + (15 << 20));
  CHECK(peak(whole, 12) <= peak(whole, 3) + kSlack);

  succeeds("run exp.toml run.dir=halfway " + settings + "train.steps=3");
  const fs::path resumed = train(settings + "checkpoint.resume=halfway/checkpoints/step-3");
  CHECK(peak(resumed, 9) <= peak(unsaved, 12) + kSlack);
  // The recorded config spells out the default timer, which must still take no memory.
  succeeds("run " + (unsaved / "config.toml").string() + " train.steps=14");
  CHECK(peak(unsaved, 14) <= peak(unsaved, 12) + kSlack);
  const fs::path part =
      train(settings + "checkpoint.every_steps=3 checkpoint.staging_mib=5 checkpoint.keep=9");
  const char* file = "checkpoints/step-3/rank-00000.safetensors";
  CHECK((read_text(part / file) == read_text(*this / "halfway" / file)));
}

TEST_CASE_FIXTURE(Resumable, "a kill at any point of a save loses no complete checkpoint") {
  const std::string command =
      run_six + "checkpoint.every_steps=2 checkpoint.keep=1 validation.every_steps=2" + kValidation;
  succeeds(command + "train.steps=2 run.dir=begun");
  std::set<int> newest_steps;
  for (int call = 1; !newest_steps.contains(6); call += newest_steps.contains(4) ? 3 : 1) {
    CAPTURE(call);
    fs::remove_all(run);
    fs::create_directories(run);
    fs::copy(*this / "begun", run, fs::copy_options::recursive);
    REQUIRE(start(command, with_disk("kill " + std::to_string(call))).finish().status == -SIGKILL);
    const int newest = newest_step();
    newest_steps.insert(newest);
    CHECK(metrics(run).back()["step"] >= newest);
    const Outcome resumed = succeeds(command);
    CHECK(resumed.mentions("warning") == 0);
    CHECK(resumed.mentions("/6  loss") == 6 - newest);
    check_equals_uninterrupted(command);
  }
  CHECK(newest_steps == std::set{2, 4, 6});
}

TEST_CASE_FIXTURE(Resumable, "a failed write stops the run and leaves the earlier checkpoints") {
  const std::string command =
      run_six + "checkpoint.every_steps=2 checkpoint.keep=1 --nproc 2 --strategy fsdp ";
  succeeds(command + "train.steps=2");
  for (const auto& [fault, cause, more] : std::vector<std::array<std::string, 3>>{
           {"full .partial/rank-00001", "No space left on device", ""},
           {"full .partial/manifest", "No space left on device", ""},
           {"locked .partial/rank", "Read-only file system", "checkpoint.async=false"}}) {
    const Outcome outcome = start(command + more, with_disk(fault)).finish();
    INFO(outcome.err);
    CHECK(outcome.status == 1);
    CHECK(outcome.mentions("cannot save step 4") == 1);
    CHECK(outcome.mentions(cause) == 1);
    CHECK(saved() == Names{"step-2"});
  }
  const Outcome read_only = start(command, with_disk("locked runs/exp")).finish();
  CHECK(read_only.status == 2);
  CHECK(read_only.mentions("run.dir: cannot write in runs/exp: Read-only file system") == 1);
  succeeds(command);
  CHECK(saved() == Names{"step-6"});
  check_equals_uninterrupted(command);
}

TEST_CASE_FIXTURE(Resumable, "slow storage is no hang and has a separate timeout") {
  const std::string command = "run exp.toml --nproc 2 --strategy fsdp run.timeout_seconds=2 ";
  const Outcome late =
      start(command + "checkpoint.timeout_seconds=0.3", with_disk("slow rank-00001")).finish();
  CHECK(late.status == 1);
  CHECK(late.mentions("rank 1 was still writing") == 1);
  // Five slow files in a row take longer than run.timeout_seconds.
  CHECK(start(command, with_disk("slow step-3.partial")).finish().status == 0);
  CHECK(saved() == Names{"step-3"});
  // Without staging memory rank 0 writes during the pause, while rank 1 has nothing to write.
  const std::string paused =
      "run exp.toml --nproc 2 --strategy ddp run.dir=paused run.timeout_seconds=0.8 "
      "checkpoint.every_steps=2 checkpoint.staging_mib=0";
  CHECK(start(paused, with_disk("slow step-2.partial/rank-00000")).finish().status == 0);
}

TEST_CASE_FIXTURE(Resumable, "two jobs cannot write to one folder") {
  Process first = start("run exp.toml train.steps=1000000 checkpoint.dir=shared", "", "-first");
  first.wait_for_output("step 1/");
  const std::string holder = "process " + std::to_string(first.id());
  refuses("run exp.toml --nproc 2 --strategy fsdp", {"run.dir", "another job", holder});
  refuses("run exp.toml run.dir=other checkpoint.dir=shared", {"checkpoint.dir", holder});
  kill(first.id(), SIGKILL);
  first.finish();
  succeeds("run exp.toml");
  CHECK(metrics(run).size() == 3);
}

TEST_CASE_FIXTURE(Resumable, "a large export is sharded and replaces an earlier one") {
  succeeds(
      "run exp.toml checkpoint.export=true checkpoint.export_dtype=bf16 --nproc 2 --strategy fsdp");
  const fs::path out = run / "export";
  const Arrays whole = read_safetensors(out / "model.safetensors");
  CHECK(whole.at("lm_head.bias").dtype == "BF16");

  succeeds("export runs/exp runs/exp/export --dtype bf16 --max-shard-size 4KB");
  CHECK_FALSE(fs::exists(out / "model.safetensors"));
  const json index = json::parse(read_text(out / "model.safetensors.index.json"));
  CHECK(index["weight_map"].size() == whole.size());
  Names files;
  for (const auto& [name, file] : index["weight_map"].items()) {
    CHECK(read_safetensors(out / *files.insert(file).first).at(name) == whole.at(name));
  }
  CHECK(files.size() > 4);
  succeeds("export runs/exp runs/exp/export");
  CHECK_FALSE(fs::exists(out / *files.begin()));
  CHECK_FALSE(fs::exists(out / "model.safetensors.index.json"));

  refuses(
      "export " + train("train.steps=0 model.initializer_range=1e5").string() + " out --dtype fp16",
      {"past fp16's", "bf16"});
}
