// Recomputation, the lower precisions, and repeatability.
#include "harness/tensor_files.h"

TEST_CASE_FIXTURE(Workspace, "recomputation changes no bit with dropout at a half") {
  for (const std::string settings :
       {"model.hidden_dropout_prob=0.5", "model.plugin=toy precision.compute=bf16",
        "model.plugin=toy --strategy fsdp,tp=2,cp=2 --nproc 4 train.micro_batch_samples=3"}) {
    const Arrays expected = read_checkpoint(train(settings), 3);
    for (const char* recompute : {" train.recompute=full", " train.recompute=selective",
                                  " train.recompute=full train.recompute_every=2",
                                  " train.recompute=selective train.recompute_units=*.0"}) {
      CHECK_MESSAGE((read_checkpoint(train(settings + recompute), 3) == expected), settings,
                    std::string(recompute));
    }
  }
  refuses("run exp.toml train.recompute_units=blocks",
          {"train.recompute_units", "matches no unit"});
}

TEST_CASE_FIXTURE(Workspace, "two deterministic runs of one layout are bit-equal") {
  const std::string settings =
      "run.deterministic=true run.threads=2 model.plugin=toy optimizer.name=adamw --strategy "
      "ddp,cp=2 --nproc 6 train.micro_batch_samples=1";
  // One run is a fresh process, so that the two differ in their addresses.
  REQUIRE(start("run exp.toml run.dir=fresh " + settings).finish().status == 0);
  CHECK((read_checkpoint(train(settings), 3) == read_checkpoint(*this / "fresh", 3)));
}

TEST_CASE_FIXTURE(Workspace, "each lower precision follows the fp32 run under any strategy") {
  const std::vector<json> exact = metrics(train(""));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"precision.compute=bf16", "F32"},
      {"precision.compute=bf16 precision.reduce=bf16 --strategy fsdp --nproc 2 "
       "train.micro_batch_samples=2",
       "F32"},
      {"precision.compute=bf16 precision.reduce=bf16 --strategy megatron_fsdp=2 "
       "strategy.megatron_fsdp.outer=shard_optimizer --nproc 4",
       "F32"},
      {"precision.compute=bf16 --strategy ddp,tp=2,pp=2 --nproc 4", "F32"},
      {"precision.compute=bf16 precision.master=bf16", "BF16"},
      {"precision.compute=bf16 precision.master=bf16 --strategy hsdp=1,cp=2 --nproc 4", "BF16"},
      {"precision.compute=fp16 precision.loss_scale=1024", "F32"},
      {"precision.compute=fp16 precision.reduce=fp16 precision.loss_scale=1024 --strategy "
       "fsdp,tp=2 --nproc 4",
       "F32"}};
  for (const auto& [settings, stored] : cases) {
    INFO(settings);
    const fs::path run = train(settings);
    const std::vector<json> lines = metrics(run);
    CHECK(lines.back()["loss"] != exact.back()["loss"]);
    CHECK(lines.back()["loss"].get<double>() ==
          Approx(exact.back()["loss"].get<double>()).epsilon(0.01));
    CHECK(lines[0]["grad_norm"].get<double>() ==
          Approx(exact[0]["grad_norm"].get<double>()).epsilon(0.02));
    CHECK(read_checkpoint(run, 3).at("lm_head.bias").dtype == stored);
  }
  refuses("run exp.toml precision.master=bf16", {"precision.master", "precision.compute=bf16"});
}

TEST_CASE_FIXTURE(Workspace, "fp16 skips the steps that overflow and adjusts its loss scale") {
  const fs::path run = train(
      "precision.compute=fp16 precision.loss_scale=4194304 precision.loss_scale_steps=2 "
      "train.steps=20 "
      "checkpoint.every_steps=1 optimizer.name=adamw optimizer.lr=1e-3 --strategy fsdp --nproc 2");
  const std::vector<json> lines = metrics(run);
  int halved = 0, doubled = 0;
  for (int i = 1; i + 1 < std::ssize(lines); ++i) {
    const bool skipped = lines[i]["grad_norm"].is_null();
    const double factor =
        lines[i + 1]["loss_scale"].get<double>() / lines[i]["loss_scale"].get<double>();
    CHECK((factor == 0.5) == skipped);
    for (const char* role : {"weight", "second_moment"}) {
      CHECK((read_checkpoint(run, i + 1, role) == read_checkpoint(run, i, role)) == skipped);
    }
    halved += skipped ? 1 : 0;
    doubled += factor == 2 ? 1 : 0;
  }
  CHECK(halved > 0);
  CHECK(doubled > 0);
}
