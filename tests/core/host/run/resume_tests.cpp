#include "harness/reference.h"
#include "harness/resumable.h"

TEST_CASE_FIXTURE(Resumable, "six steps equal three and a restart and three under each strategy") {
  for (const std::string settings :
       {"", "--nproc 2 --strategy ddp", "--nproc 3 --strategy fsdp", "--nproc 4 --strategy hsdp=2",
        "--nproc 2 --strategy megatron_fsdp precision.compute=bf16", "--nproc 2 --strategy tp=2",
        "--nproc 2 --strategy cp=2 model.plugin=toy",
        "--nproc 2 --strategy pp=2 train.micro_batch_samples=2",
        "train.batch_tokens=60 optimizer.in_backward=true optimizer.clip_norm=0",
        "precision.compute=fp16 precision.loss_scale=262144 precision.loss_scale_steps=2"}) {
    INFO(settings);
    fs::remove_all(run);
    succeeds(run_six + settings + " train.steps=3");
    const std::string first_half = read_text(run / "metrics.jsonl");
    const Outcome resumed = succeeds(run_six + settings);
    CHECK(resumed.mentions("resuming after step 3") == 1);
    CHECK(resumed.mentions("step 3/6") == 0);
    CHECK(read_text(run / "metrics.jsonl").starts_with(first_half));
    check_equals_uninterrupted(run_six + settings);
  }
}

TEST_CASE_FIXTURE(Resumable,
                  "a run moves from layout to layout and matches the uninterrupted one") {
  // With momentum, since Adam would magnify rounding noise.
  const std::string settings = "optimizer.momentum=0.9 checkpoint.every_steps=1 ";
  const Reference uninterrupted(*this, settings + "train.steps=10");
  int steps = 0;
  for (const char* layout :
       {"--nproc 2 --strategy fsdp", "--nproc 2 --strategy tp=2", "--nproc 3 --strategy fsdp",
        "--nproc 1", "--nproc 4 --strategy megatron_fsdp,pp=2 train.micro_batch_samples=2"}) {
    const Outcome outcome = succeeds("run exp.toml " + settings + layout +
                                     " train.steps=" + std::to_string(steps += 2));
    CHECK(outcome.mentions("resuming after step " + std::to_string(steps - 2)) == (steps > 2));
    CHECK(outcome.mentions("warning") == 0);
  }
  CHECK(uninterrupted.difference_of(run) == "");
}

TEST_CASE_FIXTURE(Resumable, "a finished run says so and changes nothing") {
  const std::string command = run_six + kValidation;
  succeeds(command);
  const std::string lines = read_text(run / "metrics.jsonl"),
                    config = read_text(run / "config.toml");
  for (const char* more : {"", "--nproc 2 --strategy fsdp"}) {
    CHECK(succeeds(command + more).mentions("has already finished, at step 6") == 1);
  }
  refuses(command + "checkpoint.resume=never", {"checkpoint.resume", "earlier run", "step-6"});
  CHECK(start(command + "checkpoint.resume=never", "SLURM_RESTART_COUNT=1").finish().status == 2);
  CHECK(read_text(run / "metrics.jsonl") == lines);
  CHECK(read_text(run / "config.toml") == config);
  CHECK(saved() == Names{"step-6"});

  succeeds("run exp.toml run.dir=unsaved checkpoint.enabled=false checkpoint.resume=never");
  refuses("run exp.toml run.dir=unsaved checkpoint.resume=never", {"metrics.jsonl"});
}

TEST_CASE_FIXTURE(Resumable, "changes that do not fit the state are refused even if allowed") {
  const std::string allowing = "run exp.toml checkpoint.allow_changes=* ";
  succeeds("run exp.toml optimizer.name=adamw");
  const std::string resume = allowing + "optimizer.name=adamw train.steps=5 ";
  refuses(resume + "model.hidden_size=12", {"another model", "[33, 24] there", "[33, 12] here"});
  refuses(resume + "optimizer.name=sgd", {"has a first_moment", "model.from"});
  refuses(resume + "model.freeze=lm_head.bias --nproc 2 --strategy pp=2",
          {"first_moment of lm_head.bias"});

  succeeds("run exp.toml run.dir=plain");
  refuses(allowing + "run.dir=plain train.steps=5 optimizer.momentum=0.9", {"has no first_moment"});
}

TEST_CASE_FIXTURE(Resumable, "a named checkpoint starts a branch or takes the run back") {
  const std::string command = run_six + "checkpoint.every_steps=2 ";
  succeeds(command);
  succeeds(command + "run.dir=branch checkpoint.resume=runs/exp/checkpoints/step-2");
  CHECK(metrics(*this / "branch").size() == 4);
  CHECK((read_checkpoint(*this / "branch", 6) == read_checkpoint(run, 6)));
  refuses(command + "checkpoint.resume=branch/checkpoints/step-4", {"does not belong to this run"});
  refuses(command + "checkpoint.resume=branch",
          {"is not a checkpoint", "branch/checkpoints/step-6"});

  succeeds(command + "checkpoint.resume=runs/exp/checkpoints/step-2 train.steps=3");
  CHECK(saved() == Names{"step-2", "step-3", "step-4.abandoned", "step-6.abandoned"});
  CHECK(read_json_lines(run / "logs/discarded-metrics.jsonl").size() == 4);
  // The same command again must not go back a second time.
  CHECK(succeeds(command + "checkpoint.resume=runs/exp/checkpoints/step-2")
            .mentions("resuming after step 3") == 1);
  check_equals_uninterrupted(command);
}

TEST_CASE_FIXTURE(Resumable, "a damaged checkpoint is skipped for the one before") {
  const std::string command = run_six + "checkpoint.every_steps=2 --nproc 2 --strategy fsdp ";
  const fs::path newest = run / "checkpoints/step-4";
  const auto edit = [&](const char* file, const std::function<void(std::string&)>& change) {
    return [=, this] {
      std::string bytes = read_text(newest / file);
      change(bytes);
      write(newest / file, bytes);
    };
  };
  const std::vector<std::function<void()>> damages = {
      edit("rank-00001.safetensors", [](std::string& bytes) { bytes.back() ^= 1; }),
      edit("rank-00000.safetensors", [](std::string& bytes) { bytes.resize(bytes.size() / 2); }),
      edit("manifest.json", [](std::string& text) { text.replace(text.find(": 20,"), 4, ": 21"); }),
      edit("manifest.json", [](std::string& text) { text.clear(); }),
      [&] { fs::remove(newest / "rank-00001.safetensors"); }};
  succeeds(command + "train.steps=4 run.dir=intact");
  for (const auto& damage : damages) {
    fs::remove_all(run);
    fs::create_directories(run);
    fs::copy(*this / "intact", run, fs::copy_options::recursive);
    damage();
    write(run / "metrics.jsonl", read_text(run / "metrics.jsonl") + R"({"step":5,"lo)");
    const Outcome outcome = succeeds(command);
    INFO(outcome.err);
    CHECK(outcome.mentions("skipping this checkpoint") == 1);
    CHECK(outcome.mentions("resuming after step 2") == 1);
    CHECK(outcome.mentions("metrics.jsonl:5: expected a JSON object") == 1);
    CHECK(outcome.mentions("from line 3 on") == 1);
    CHECK(saved() == Names{"step-2", "step-4", "step-4.damaged", "step-6"});
    check_equals_uninterrupted(command);
  }
}

TEST_CASE_FIXTURE(Resumable, "a run with no complete checkpoint never starts again by itself") {
  succeeds(run_six + "train.steps=2 checkpoint.every_steps=1");
  const std::string lines = read_text(run / "metrics.jsonl");
  const fs::path manifest = run / "checkpoints/step-2/manifest.json";
  write(manifest, R"({"format": 2})");
  refuses(run_six, {"format 2", "newer runtime"});
  fs::remove(manifest);
  fs::resize_file(run / "checkpoints/step-1/rank-00000.safetensors", 0);
  refuses(run_six,
          {"no intact checkpoint", "step-2/manifest.json", "step-1/rank-00000.safetensors"});
  CHECK(saved() == Names{"step-1", "step-2"});
  fs::remove_all(run / "checkpoints");
  refuses(run_six, {"this run has saved in", "Restore the checkpoints"});
  CHECK(read_text(run / "metrics.jsonl") == lines);
}

TEST_CASE_FIXTURE(Resumable, "checkpoints may live apart from the run and move") {
  succeeds(run_six + "train.steps=2");
  succeeds(run_six + "train.steps=3 checkpoint.dir=first");
  succeeds(run_six + "train.steps=4 checkpoint.dir=second");
  CHECK(saved(*this / "first") == Names{"step-3"});
  CHECK(succeeds("export runs/exp out").mentions("exported step 4") == 1);
  CHECK(json::parse(succeeds("eval exp.toml" + kValidation).out)["step"] == 4);
  refuses(run_six + "checkpoint.dir=second run.dir=new",
          {"checkpoint.dir", "of the run in", "runs/exp;"});
  fs::rename(*this / "second", *this / "unmounted");
  refuses(run_six + "checkpoint.dir=second", {"this run has saved in", "second"});
  succeeds(run_six + "checkpoint.dir=unmounted train.steps=5");
  // As when run.dir was on the disk of a node that is lost.
  fs::rename(run, *this / "lost");
  CHECK(succeeds(run_six + "checkpoint.dir=unmounted train.steps=5").mentions("finished") == 1);
  fs::remove_all(run);
  fs::rename(*this / "lost", run);
  succeeds(run_six);
  check_equals_uninterrupted(run_six);
}

TEST_CASE_FIXTURE(Resumable, "a new run starts from the weights of a checkpoint") {
  succeeds(run_six + "train.steps=2 checkpoint.weights_only=true --nproc 2 --strategy tp=2");
  CHECK(read_checkpoint(run, 2, "first_moment").empty());
  refuses(run_six, {"only weights", "model.from"});
  CHECK(succeeds(run_six + "train.steps=2").mentions("already finished") == 1);

  const std::string from = "model.from=runs/exp/checkpoints/step-2 ";
  const fs::path second = train(from + "checkpoint.at_start=true --nproc 3 --strategy fsdp");
  CHECK(saved(second / "checkpoints") == Names{"step-0", "step-3"});
  CHECK((read_checkpoint(second, 0) == read_checkpoint(run, 2)));
  refuses("run exp.toml run.dir=other model.num_hidden_layers=1 model.intermediate_size=8 " + from,
          {"16 extra", "3 misshapen", "got [35], expected [8]"});
  refuses("run exp.toml run.dir=other model.from=runs/exp", {"holds a run", "checkpoints/step-2"});

  fs::remove_all(run);
  const Outcome orphan =
      succeeds("run exp.toml train.steps=4 run.dir=" + second.string() + " " + from);
  CHECK(orphan.mentions("resuming after step 3") == 1);
}

TEST_CASE_FIXTURE(Resumable, "checkpoints of weights alone never cost the last full one") {
  succeeds(run_six + "train.steps=2");
  succeeds(run_six +
           "train.steps=5 checkpoint.weights_only=true checkpoint.every_steps=1 checkpoint.keep=1");
  CHECK(saved() == Names{"step-2", "step-5"});
  CHECK(succeeds(run_six).mentions("only weights; skipping this checkpoint") == 1);
  CHECK(saved() == Names{"step-2", "step-5.abandoned", "step-6"});
  check_equals_uninterrupted(run_six);
}
