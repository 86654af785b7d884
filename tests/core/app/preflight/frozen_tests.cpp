// Nothing frozen stays random, unless the config allows it.
#include "harness/flux.h"
#include "harness/tensor_files.h"

TEST_CASE_FIXTURE(Workspace, "frozen weights: each way of freezing random ones is refused") {
  const std::string run = "run exp.toml run.dir=run ";
  refuses(run + "lora.targets=[*.query] --nproc 2 --strategy fsdp",
          {"random", "model.from", "lora.also_train", "train.allow_random_frozen"});
  refuses(run + "model.freeze=*.key.*", {"key.weight and 1 more", "from model.freeze"});
  refuses(run + "optimizer.lr_scale.lm_head.dense.*=0", {"lm_head.dense.weight", "lr_scale"});
  CHECK_FALSE(fs::exists(*this / "run"));
  succeeds(run + "model.freeze=[*.bias,*LayerNorm.*]");
}

TEST_CASE_FIXTURE(Workspace, "frozen weights: model.strict=false leaves none random") {
  succeeds("export " + train("").string() + " base");
  Arrays weights = read_safetensors(*this / "base/model.safetensors");
  weights.erase("lm_head.dense.weight");
  write_safetensors(*this / "base/model.safetensors", weights);
  const std::string lora = "model.from=base model.strict=false lora.targets=[*.query] ";
  refuses("run exp.toml " + lora, {"lm_head.dense.weight would", "base lacks it"});
  train(lora + "lora.also_train=[lm_head.dense]");
}

TEST_CASE_FIXTURE(Flux, "frozen weights: a forgotten base is refused, but a saved run resumes") {
  refuses("run exp.toml", {"random", "transformer", "model.from"});
  refuses(
      "eval exp.toml validation.plugin=synthetic validation.samples=2 validation.shape.height=2 "
      "validation.shape.width=2 validation.shape.text=2",
      {"random", "model.from"});
  succeeds("run exp.toml train.steps=1 train.allow_random_frozen=true");
  CHECK(succeeds("run exp.toml train.steps=2").mentions("resuming after step 1") == 1);
}

TEST_CASE_FIXTURE(Flux, "frozen weights: LoRA on a new ControlNet must train its zero outputs") {
  refuses("run exp.toml model.from=base lora.targets=[controlnet.*.to_q]",
          {"zeros", "lora.also_train"});
}
