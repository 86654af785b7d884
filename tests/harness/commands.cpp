#include "harness/commands.h"

void verify_everywhere(const Workspace& workspace, Verified model, const std::string& settings) {
  Strings layouts = columns_of_row(
      model, kVerifiedCount,
      {"--nproc 3 --strategy ddp", "--nproc 3 --strategy fsdp train.recompute=full",
       "--nproc 4 --strategy hsdp=2",
       "--nproc 2 --strategy megatron_fsdp train.micro_batch_samples=1", "--nproc 2 --strategy tp",
       "--nproc 3 --strategy cp", "--nproc 3 --strategy pp train.micro_batch_samples=2"});
  layouts.emplace_back("--nproc 8 --strategy tp=2,cp=2,pp=2 train.recompute=selective");
  layouts.emplace_back("--nproc 4 --strategy fsdp,tp=2");
  for (const std::string& layout : layouts)
    workspace.succeeds("verify exp.toml " + settings + " " + layout);
}

double val_loss(const Workspace& workspace, const std::string& settings,
                const std::string& config) {
  return json::parse(
      workspace.succeeds("eval " + config + " " + settings + workspace.validation).out)["val_loss"];
}
