// Process::finish itself checks that no process is left behind.
#include <unistd.h>

#include <csignal>

#include "harness/resumable.h"

namespace {

// Only rank 1 gets the sample of 7 tokens, on which the probe misbehaves.
class OneBadRank : public Workspace {
 public:
  OneBadRank() { write_samples(*this / "samples.safetensors", {{9, 1}, {7, 1}, {5, 1}}); }

  const std::string probe = "run exp.toml train.batch_samples=3 model.plugin=probe ";
};

}  // namespace

TEST_CASE_FIXTURE(OneBadRank, "one rank's failure ends all with that rank's message") {
  for (const auto& [fault, message] : std::vector<std::pair<std::string, std::string>>{
           {"throw", "rank 1: plugin probe, in the forward pass of only: a planted fault"},
           {"kill", "rank 1 was ended by a signal: Killed"},
           {"exit", "rank 1 exited with status 3"},
           {"memory", "To need less: lower train.micro_batch_samples"}}) {
    const Outcome outcome = command(probe + "--nproc 3 --strategy fsdp model.fault=" + fault);
    INFO(outcome.err);
    CHECK(outcome.status == 1);
    CHECK(outcome.mentions("error: ") == 1);
    CHECK(outcome.mentions(message) == 1);
  }
}

TEST_CASE_FIXTURE(OneBadRank, "a hang names the late rank and the collective and unit and step") {
  // Under hsdp the others wait in another group than that of all ranks.
  for (const auto& [layout, late, waiting] : std::vector<std::array<std::string, 3>>{
           {"--nproc 3 --strategy fsdp", "Late: rank 1: it is in step 1, the forward pass of only",
            "ranks 0, 2: "},
           {"--nproc 4 --strategy hsdp=2", "Late: rank 1: it is in step 1",
            "rank 0: reduce_scatter among ranks 0-1"}}) {
    const Outcome outcome = command(probe + "model.fault=stall run.timeout_seconds=2 " + layout);
    INFO(outcome.err);
    CHECK(outcome.status == 1);
    CHECK(outcome.mentions("longer than run.timeout_seconds") == 1);
    CHECK(outcome.mentions(late) == 1);
    CHECK(outcome.mentions(waiting) >= 1);
    CHECK(outcome.mentions(", begun in step 1, the ") >= 2);
    CHECK(read_text(*this / "runs/exp/logs/rank-2.log").find("all_gather among") !=
          std::string::npos);
  }
}

TEST_CASE_FIXTURE(Workspace, "a frozen rank is named even if it is the first") {
  for (const int rank : {0, 1}) {
    Process job =
        start("run exp.toml --nproc 2 --strategy fsdp train.steps=1000000 run.timeout_seconds=2");
    job.wait_for_output("step 2/");
    kill(job.children().at(rank), SIGSTOP);
    const Outcome outcome = job.finish();
    INFO(outcome.err);
    CHECK(outcome.status == 1);
    CHECK(outcome.mentions(rank == 0 ? "rank 0 does not answer" : "rank 1: it does not answer") ==
          1);
  }
}

TEST_CASE_FIXTURE(Workspace, "a job that is suspended for longer than its timeout continues") {
  Process job =
      start("run exp.toml --nproc 2 --strategy fsdp train.steps=1000000 run.timeout_seconds=2");
  job.wait_for_output("step 2/");
  // The second rank is left waiting for the first.
  kill(job.children().at(0), SIGSTOP);
  usleep(200'000);
  kill(-job.id(), SIGSTOP);
  sleep(3);
  kill(job.children().at(1), SIGCONT);
  usleep(300'000);
  kill(-job.id(), SIGCONT);
  kill(job.id(), SIGTERM);
  CHECK(job.finish().status == 128 + SIGTERM);
}

TEST_CASE_FIXTURE(Resumable,
                  "a validation that fails on one rank does not cost the last checkpoint") {
  write_samples(*this / "bad.safetensors", {{9, 1}, {7, 1}});
  const Outcome outcome = command(
      "run exp.toml --nproc 2 --strategy fsdp model.plugin=probe model.fault=throw "
      "validation.path=bad.safetensors");
  CHECK(outcome.mentions("rank 1: plugin probe") == 1);
  CHECK(saved() == Names{"step-3"});
}

TEST_CASE_FIXTURE(OneBadRank, "a second Ctrl-C or the launcher's death ends stuck ranks at once") {
  for (const auto& [signal, ranks] : {std::pair(SIGINT, "3"), {SIGINT, "1"}, {SIGKILL, "3"}}) {
    Process job = start(probe + "--strategy fsdp model.fault=stall --nproc " + ranks);
    job.wait_for_output("stalling");
    kill(job.id(), signal);
    if (signal == SIGINT) {
      job.wait_for_output("Ctrl-C again");
      usleep(200'000);
      kill(job.id(), signal);
    }
    CHECK(job.finish().status == (signal == SIGKILL ? -signal : 128 + signal));
  }
}

TEST_CASE_FIXTURE(Resumable,
                  "a signal to any process saves and stops and the run resumes exactly") {
  const std::string command = run_six + "--nproc 2 --strategy fsdp train.steps=120 ";
  enum Target : uint8_t { kLauncher, kGroup, kOneRank };
  for (const auto& [signal, target] :
       {std::pair(SIGTERM, kLauncher), {SIGINT, kGroup}, {SIGUSR1, kOneRank}}) {
    // A stop saves the full state, even with checkpoint.weights_only.
    Process job = start(command + "train.steps=1000000 checkpoint.weights_only=true");
    job.wait_for_output("  loss ");
    kill(target == kLauncher ? job.id()
         : target == kGroup  ? -job.id()
                             : job.children().at(1),
         signal);
    const Outcome outcome = job.finish();
    INFO(outcome.err);
    CHECK(outcome.status == 128 + signal);
    CHECK(outcome.mentions("stopped after step " + std::to_string(newest_step()) + ",") == 1);
    CHECK(metrics(run).back()["step"] == newest_step());
  }
  const std::string to_the_end = command + "train.steps=" + std::to_string(newest_step() + 2);
  succeeds(to_the_end);
  check_equals_uninterrupted(to_the_end);
}

TEST_CASE_FIXTURE(Resumable, "a signal interrupts a validation, and the resumed run repeats it") {
  const std::string command =
      run_six +
      "--nproc 2 --strategy fsdp train.steps=3 validation.every_steps=2 "
      "validation.plugin=synthetic validation.shape={length=8} validation.samples=";
  Process job = start(command + "10000000 checkpoint.every_steps=2 checkpoint.weights_only=true");
  job.wait_for_output("step 2/3");
  usleep(300'000);
  kill(job.children().at(1), SIGTERM);
  CHECK(job.finish().status == 128 + SIGTERM);
  CHECK(saved() == Names{"step-2"});
  CHECK(metrics(run, "val_loss").empty());
  succeeds(command + "7");
  CHECK(json::parse(read_text(run / "checkpoints/step-2/validation.json"))["val_loss"] ==
        metrics(run, "val_loss")[0]["val_loss"]);
  check_equals_uninterrupted(command + "7");
}

TEST_CASE_FIXTURE(Resumable, "a job restarts from its last checkpoint as often as allowed") {
  const std::string command =
      run_six +
      "--nproc 2 --strategy fsdp train.steps=150 checkpoint.every_steps=5 checkpoint.keep=1 ";
  Process job = start(command + "checkpoint.resume=never --max-restarts 1");
  job.wait_for_output("saved ");
  kill(job.children().at(0), SIGKILL);
  const Outcome outcome = job.finish();
  INFO(outcome.err);
  CHECK(outcome.status == 0);
  CHECK(outcome.mentions("resuming after step") == 1);
  check_equals_uninterrupted(command);

  write_samples(*this / "samples.safetensors", {{7, 1}});
  const Outcome hopeless = this->command(
      "run exp.toml run.dir=other model.plugin=probe model.fault=throw --max-restarts 2");
  CHECK(hopeless.status == 1);
  CHECK(hopeless.mentions("a planted fault") == 3);
  refuses("run exp.toml data.path=absent.safetensors --max-restarts 2", {"absent.safetensors"});
}
