// Every way of being stopped saves, and so does a failure that leaves the state intact.
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "harness/resumable.h"

namespace {

const std::string kEndless = "run exp.toml train.steps=1000000 ",
                  kTwo = "--nproc 2 --strategy fsdp ";

}  // namespace

TEST_CASE_FIXTURE(Resumable, "SIGHUP saves, unless the job runs under nohup") {
  Process job = start(kEndless + kTwo);
  job.wait_for_output("  loss ");
  kill(-job.id(), SIGHUP);
  CHECK(job.finish().status == 128 + SIGHUP);
  CHECK(newest_step() == metrics(run).back()["step"]);

  Process immune = start(kEndless + kTwo, "trap '' HUP; XDG_CACHE_HOME=$PWD/cache");
  immune.wait_for_output("  loss ");
  kill(-immune.id(), SIGHUP);
  immune.wait_for_output("  loss ", 30);
  kill(immune.id(), SIGUSR2);
  CHECK(immune.finish().status == 128 + SIGUSR2);
}

TEST_CASE_FIXTURE(Resumable, "a stop saves although the reader of the log has gone") {
  const fs::path pipe = *this / "stderr";
  for (const std::string& layout : {std::string(), kTwo}) {
    fs::remove(pipe);
    REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
    // It is open for writing too, so that neither end waits for the other.
    pollfd reader{.fd = open(pipe.c_str(), O_RDWR | O_CLOEXEC), .events = POLLIN};
    Process job = start(kEndless + layout);
    std::string log;
    for (char letter = 0; log.find("  loss ") == std::string::npos; log += letter)
      REQUIRE((poll(&reader, 1, 60'000) == 1 && read(reader.fd, &letter, 1) == 1));
    close(reader.fd);
    fs::remove(pipe);
    write(pipe, "");
    kill(job.id(), SIGTERM);
    CHECK(job.finish().status == 128 + SIGTERM);
    CHECK(newest_step() == metrics(run).back()["step"]);
  }
}

TEST_CASE_FIXTURE(Resumable, "data that one rank cannot read stops all ranks after a save") {
  const std::string command = run_six + "data.plugin=blocks data.shuffle=false " + kTwo;
  // The hash of the data skips this sample, and the fourth batch has it.
  const Outcome outcome = start(command, "BLOCKS_UNREADABLE=17").finish();
  INFO(outcome.err);
  CHECK(outcome.status == 1);
  CHECK(outcome.mentions("the disk is gone") == 1);
  CHECK(saved() == Names{"step-3"});
  succeeds(command);
  check_equals_uninterrupted(command);
}

TEST_CASE_FIXTURE(Resumable, "unreadable validation data stops the run after a save") {
  const Outcome outcome =
      start(run_six + kTwo + "validation.plugin=blocks validation.every_steps=2",
            "BLOCKS_UNREADABLE=17")
          .finish();
  CHECK(outcome.status == 1);
  CHECK(saved() == Names{"step-2"});
}

TEST_CASE_FIXTURE(Resumable, "a failed write to a log stops the run after a save") {
  for (const std::string log : {"metrics.jsonl", "events-1.jsonl"}) {
    fs::remove_all(run);
    const Outcome outcome =
        start(run_six + kTwo + "log.events=true", with_disk("full " + log)).finish();
    INFO(outcome.err);
    CHECK(outcome.status == 1);
    CHECK(outcome.mentions("No space left on device") == 1);
    CHECK(newest_step() == (log == "events-1.jsonl" ? 1 : 2));
  }
}

TEST_CASE_FIXTURE(Resumable, "a logger's failed write is only a warning") {
  const Outcome outcome = start(run_six + kTwo, with_disk("full tfevents")).finish();
  CHECK(outcome.status == 0);
  CHECK(outcome.mentions("No space left on device") == 1);
  CHECK(newest_step() == 6);
}

TEST_CASE_FIXTURE(Resumable, "a save is retried after a transient storage error") {
  const Outcome last = start(run_six + kTwo, with_disk("stale rank-00001")).finish();
  CHECK(last.status == 0);
  CHECK(last.mentions("Stale file handle; it is tried again") == 1);
  CHECK(saved() == Names{"step-6"});

  CHECK(start(run_six + "run.dir=board", with_disk("stale tfevents")).finish().status == 0);

  Process job = start(kEndless + kTwo + "checkpoint.at_start=true run.dir=endless",
                      with_disk("stale manifest"));
  job.wait_for_output("saved ");
  kill(job.id(), SIGTERM);
  CHECK(job.finish().mentions("cannot save step 0") == 1);
}

TEST_CASE_FIXTURE(Resumable, "a job whose folder is replaced stops and saves beside it") {
  Process job = start(kEndless + kTwo + "checkpoint.every_steps=7 checkpoint.keep=1", "", "-old");
  job.wait_for_output("saved ");
  kill(-job.id(), SIGSTOP);
  fs::remove_all(run);
  succeeds("run exp.toml run.seed=1");
  const std::string lines = read_text(run / "metrics.jsonl");
  const int first_rank = job.children().at(0);
  kill(-job.id(), SIGCONT);
  const Outcome outcome = job.finish();
  INFO(outcome.err);
  CHECK(outcome.status == 2);
  CHECK(outcome.mentions("runs/exp was deleted, moved or replaced") == 1);
  CHECK(saved() == Names{"step-3"});
  CHECK(read_text(run / "metrics.jsonl") == lines);
  CHECK_FALSE(saved(run.string() + ".rescued-" + std::to_string(first_rank)).empty());
}

TEST_CASE_FIXTURE(Resumable, "by default a timer saves, and only its newest saves are kept") {
  succeeds("run exp.toml run.dir=plain");
  const std::string config = read_text(*this / "plain/config.toml");
  CHECK(config.find("every_seconds = 1800.0\nkeep_timed = 2\n") != std::string::npos);

  // The timer saves at nearly every step here, and those saves can be resumed.
  succeeds(
      "run plain/config.toml run.dir=runs/exp train.steps=12 checkpoint.every_seconds=1e-6 "
      "checkpoint.async=false checkpoint.every_steps=4 checkpoint.weights_only=true");
  CHECK(saved() == Names{"step-4", "step-8", "step-10", "step-11", "step-12"});
  CHECK(json::parse(read_text(run / "checkpoints/step-11/manifest.json"))["weights_only"] == false);

  const std::string asked = "checkpoint.async=false checkpoint.every_seconds=";
  CHECK(saved(train(asked + "1e-6 train.steps=5") / "checkpoints").size() == 5);
  CHECK(saved(train(asked + "0") / "checkpoints").size() == 1);
}
