#include "harness/commands.h"
#include "harness/resumable.h"

namespace {

void check_ema(const fs::path& run, int first, int last, double decay) {
  Arrays expected = read_checkpoint(run, first);
  for (int step = first + 1; step <= last; ++step) {
    for (const auto& [name, weight] : read_checkpoint(run, step)) {
      std::vector<double>& ema = expected[name].values;
      for (size_t i = 0; i < ema.size(); ++i) ema[i] += (1 - decay) * (weight.values[i] - ema[i]);
    }
  }
  const Arrays stored = read_checkpoint(run, last, "ema");
  REQUIRE(stored.size() > 30);
  for (const auto& [name, ema] : stored) {
    const auto is_close = [](double a, double b) { return std::abs(a - b) < 1e-6; };
    CHECK_MESSAGE(std::ranges::equal(ema.values, expected[name].values, is_close), name);
  }
}

}  // namespace

TEST_CASE_FIXTURE(Workspace, "the EMA follows the weights under any layout") {
  for (const std::string layout :
       {"run.fused_kernels=false", "--nproc 4 --strategy fsdp,tp=2 optimizer.name=adamw",
        "--nproc 2 --strategy pp", "--nproc 2 --strategy fsdp optimizer.in_backward=true",
        "precision.compute=bf16 precision.master=bf16"}) {
    INFO(layout);
    check_ema(train("ema.decay=0.7 checkpoint.at_start=true checkpoint.every_steps=1 " + layout), 0,
              3, 0.7);
  }
}

TEST_CASE_FIXTURE(Resumable,
                  "the EMA may start late, survives a new layout, and is never dropped") {
  const std::string command = run_six + "checkpoint.every_steps=1 checkpoint.allow_changes=ema.* ";
  succeeds(command + "train.steps=2");
  refuses("eval exp.toml --ema" + validation, {"ema.decay"});
  succeeds(command + "train.steps=4 ema.decay=0.7 --nproc 3 --strategy fsdp");
  refuses(command, {"ema.decay"});
  succeeds(command + "ema.decay=0.7 --nproc 2 --strategy tp");
  check_ema(run, 2, 6, 0.7);

  succeeds("export runs/exp ema --ema");
  const Arrays exported = read_safetensors(*this / "ema/model.safetensors");
  for (const auto& [name, ema] : read_checkpoint(run, 6, "ema")) CHECK((exported.at(name) == ema));
  const double ema_loss = val_loss(*this, "--ema");
  CHECK(ema_loss == val_loss(*this, "model.from=ema"));
  CHECK(ema_loss != val_loss(*this, ""));
}
