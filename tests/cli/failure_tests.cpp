// Workspace::command itself checks that no process is left behind.
#include <csignal>
#include <thread>

#include "tensor_files.h"

namespace {

// Only rank 1 gets the sample of 7 tokens, on which the probe misbehaves.
class OneBadRank : public Workspace {
 public:
  OneBadRank() { write_samples(*this / "samples.safetensors", {{9, 1}, {7, 1}, {5, 1}}); }

  Outcome with(const std::string& settings, const std::function<void(int)>& meanwhile = {}) const {
    return command(
        "run exp.toml --nproc 3 --strategy fsdp train.batch_samples=3 model.plugin=probe " +
            settings,
        meanwhile);
  }

  void wait_for_training() const {
    for (int i = 0; i < 3000 && !fs::exists(*this / "runs/exp/metrics.jsonl"); ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }
};

}  // namespace

TEST_CASE_FIXTURE(OneBadRank, "one rank's failure ends all with that rank's message") {
  for (const auto& [fault, message] : std::vector<std::pair<std::string, std::string>>{
           {"throw", "rank 1: plugin probe, in the forward pass of only: a planted fault"},
           {"kill", "rank 1 was ended by a signal: Killed"},
           {"exit", "rank 1 exited with status 3"}}) {
    const Outcome outcome = with("model.fault=" + fault);
    INFO(outcome.err);
    CHECK(outcome.status == 1);
    CHECK(outcome.mentions("error: ") == 1);
    CHECK(outcome.mentions(message) == 1);
  }
}

TEST_CASE_FIXTURE(OneBadRank, "a stalled rank ends the job at the timeout") {
  const Outcome outcome = with("model.fault=stall run.timeout_seconds=3");
  INFO(outcome.err);
  CHECK(outcome.status == 1);
  CHECK(outcome.mentions("Timed out") > 0);
}

TEST_CASE_FIXTURE(OneBadRank, "ranks end with their launcher") {
  for (const int signal : {SIGINT, SIGTERM, SIGKILL}) {
    fs::remove_all(*this / "runs");
    const Outcome outcome = with("model.fault=stall", [&](int launcher) {
      wait_for_training();
      kill(launcher, signal);
    });
    CHECK(outcome.status == (signal == SIGKILL ? -signal : 128 + signal));
  }
}
