#include "harness/workspace.h"

TEST_CASE_FIXTURE(Workspace, "verify passes a correct layout and leaves the run's folder alone") {
  const Outcome outcome = succeeds(
      "verify exp.toml --strategy fsdp,tp=2,pp=2 --nproc 8 --steps 2 model.plugin=toy "
      "optimizer.name=adamw "
      "optimizer.clip_norm=1 precision.compute=bf16 train.recompute=full "
      "train.micro_batch_samples=1");
  CHECK(outcome.mentions("5 same") == 2);
  CHECK(outcome.mentions("matches one rank") == 1);
  CHECK(outcome.mentions("precision.compute=bf16 is not used") == 1);
  CHECK(outcome.mentions("train.recompute=full is not used") == 0);
  CHECK_FALSE(fs::exists(*this / "runs"));
  succeeds("verify exp.toml --nproc 2 strategy.faulty.fault=none");
  succeeds("verify exp.toml --strategy fsdp --nproc 2 optimizer.in_backward=true");
  succeeds("verify exp.toml --strategy ddp,cp=2,poison --nproc 4 model.plugin=toy");
  refuses("verify exp.toml --strategy tp --nproc 4", {"would work"});
}

TEST_CASE_FIXTURE(Workspace, "verify catches a dropped reduction and a gradient that is 1% off") {
  for (const auto& [fault, message] : std::map<std::string, std::string>{
           {"drop", "in step 1, the gradient of lm_head.dense.weight differs"},
           {"scale", "in step 1, the gradient of lm_head.dense.weight differs by 1.0e-02"},
           {"scale_one_rank", "in step 1, the ranks' copies of lm_head.dense.weight differ"},
           {"other_collective", "on the channel faulty, rank 0 issued all_reduce of 2304 bytes"}}) {
    // Adam and clipping would hide a wrong scale, if verify kept them.
    const Outcome outcome = command(
        "verify exp.toml --nproc 2 optimizer.name=adamw optimizer.clip_norm=0.1 "
        "strategy.faulty.fault=" +
        fault);
    INFO(outcome.out, outcome.err);
    CHECK(outcome.status == 1);
    CHECK(outcome.mentions(message) == 1);
  }
}
