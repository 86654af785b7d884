// Asynchronous collectives and offloading, and the rules for their buffers.
#include <format>

#include "harness/reference.h"
#include "harness/resumable.h"

namespace {

const std::string kChecked = " run.check_buffers=true ";

}  // namespace

TEST_CASE_FIXTURE(Workspace,
                  "late collectives and NaN in the memory that they own or free change no bit") {
  for (const std::string layout :
       {"fsdp --nproc 2", "ddp --nproc 2 strategy.ddp.bucket_mb=0.001", "hsdp=2,tp=2 --nproc 8",
        "megatron_fsdp --nproc 3 strategy.megatron_fsdp.nccl_ub=true precision.reduce=bf16",
        "megatron_fsdp=2 strategy.megatron_fsdp.outer=shard_optimizer --nproc 4",
        "megatron_fsdp strategy.megatron_fsdp.level=optim precision.compute=bf16 --nproc 2",
        "fsdp,cp=2,pp=2 --nproc 4 train.recompute=full"}) {
    const std::string settings =
        "model.plugin=toy train.micro_batch_samples=1 --strategy " + layout;
    CHECK_MESSAGE(
        (read_checkpoint(train(settings + kChecked), 3) == read_checkpoint(train(settings), 3)),
        layout);
  }
}

TEST_CASE_FIXTURE(Workspace, "checking the buffers catches a strategy that does not wait") {
  const std::string run = "run exp.toml --nproc 2 train.max_skipped_steps=0" + kChecked;
  for (const auto& [fault, message] :
       {std::pair("reads_early", "the gradient of lm_head.dense.weight is not finite"),
        {"writes_early", "the output of all_reduce was changed or freed before its wait"}}) {
    const Outcome outcome = command(std::format("{} strategy.faulty.fault={}", run, fault));
    CHECK(outcome.status == 1);
    CHECK_MESSAGE(outcome.mentions(message) == 1, outcome.err);
  }
}

TEST_CASE_FIXTURE(Workspace, "offloading changes no bit") {
  for (const auto& [strategy, layout] :
       {std::pair("fsdp", "fsdp optimizer.clip_norm=0.1 ema.decay=0.9"),
        {"fsdp", "fsdp --nproc 3 train.micro_batch_samples=1 precision.compute=bf16"},
        {"fsdp", "fsdp --nproc 2 optimizer.in_backward=true model.plugin=toy"},
        {"fsdp", "fsdp,tp=2,pp=2 --nproc 4 train.micro_batch_samples=2 model.plugin=toy"},
        {"hsdp", "hsdp=2 --nproc 4 train.micro_batch_samples=1 precision.reduce=bf16"}}) {
    const std::string settings = std::format("optimizer.name=adamw --strategy {} ", layout);
    const Arrays expected = read_checkpoint(train(settings), 3);
    const std::string offload = std::format("strategy.{}.offload=true", strategy);
    CHECK_MESSAGE((read_checkpoint(train(settings + offload), 3) == expected), settings);
    CHECK_MESSAGE((read_checkpoint(train(settings + kChecked + offload), 3) == expected), settings);
  }
}

TEST_CASE_FIXTURE(Resumable, "a run may start and stop offloading when it resumes") {
  const std::string command = run_six + "--strategy fsdp --nproc 2 ";
  succeeds(command + "train.steps=2");
  succeeds(command + "train.steps=4 strategy.fsdp.offload=true");
  succeeds(command);
  check_equals_uninterrupted(command);
}

TEST_CASE_FIXTURE(Workspace,
                  "ranks that share memory get what sockets give and write little to those") {
  // The first model's transfers span several chunks. The second queues more collectives than the
  // shared memory has slots.
  for (const std::string model : {"model.intermediate_size=9001", "model.num_hidden_layers=70"}) {
    const Reference reference(*this, model + " log.events=true");
    reference.check("--strategy ddp --nproc 3");
    const std::string layout = model + " log.events=true --strategy fsdp --nproc 3";
    const fs::path shared = train(layout), sockets = train(layout + " run.shared_memory=false");
    CHECK((read_checkpoint(shared, 3) == read_checkpoint(sockets, 3)));
    const auto written = [](const fs::path& run) {
      int64_t bytes = 0;
      for (const json& line : read_json_lines(run / "logs/events-1.jsonl"))
        bytes += line.value("bytes_written", 0);
      return bytes;
    };
    CHECK(written(shared) * 100 < written(sockets));
  }
}
