// What a model's properties tell the host and the strategies about layouts.
#include "harness/decoder.h"
#include "harness/reference.h"

TEST_CASE_FIXTURE(Decoder, "a model that says that it mixes rows is refused where rows are split") {
  const std::string mixing =
      " exp.toml 'model.mixes_rows=block.0 has a scan' run.check_rows=false ";
  // Three ranks cannot divide the heads either.
  for (const std::string strategy : {"tp", "cp"}) {
    for (const char* command : {"run", "plan"}) {
      refuses(command + mixing + "--nproc 3 --strategy " + strategy,
              {"strategy." + strategy, "3 ranks", "block.0 has a scan"});
    }
  }
  succeeds("run" + mixing + "--nproc 4 --strategy fsdp,pp=2,tp=1");

  const std::string search = " --nproc 2 --memory 1GiB train.batch_samples=1";
  const Outcome all = succeeds("plan exp.toml" + search), some = succeeds("plan" + mixing + search);
  for (const char* strategy : {",tp=", ",cp="}) {
    CHECK(all.mentions(strategy) > 0);
    CHECK(some.mentions(strategy) == 0);
  }
  CHECK(some.mentions(",pp=") > 0);
}

TEST_CASE_FIXTURE(Decoder, "tp takes a model's default splits unless the plan has others") {
  const auto second_rank = [&](const fs::path& run) {
    return read_safetensors(run / "checkpoints/step-3/rank-00001.safetensors");
  };
  const std::string tp = " --nproc 2 --strategy tp ";
  const Arrays split = second_rank(train(tp));
  CHECK(split.at("weight/block.0.up.weight@5,0").shape == std::vector<int64_t>{5, 16});
  CHECK(split.at("weight/block.0.down.weight@0,5").shape == std::vector<int64_t>{16, 5});

  const Arrays planned = second_rank(
      train(tp + R"('strategy.tp.plan={"*.up.weight"="row","*.0.down.*"="replicate"}')"));
  CHECK(planned.contains("weight/block.0.up.weight@0,8"));
  CHECK_FALSE(planned.contains("weight/block.0.down.weight@0,5"));
  CHECK(planned.contains("weight/block.1.down.weight@0,5"));

  succeeds("verify exp.toml" + tp);
  succeeds(
      "verify exp.toml lora.targets=[*.up,*.down] lora.dropout=0.2 lora.alpha=40 "
      "train.allow_random_frozen=true" +
      tp);
  CHECK(command("run exp.toml model.up_style=diagonal" + tp)
            .mentions("tensor_parallel.block.0.up.weight is \"diagonal\"") == 1);
}
