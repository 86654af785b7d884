#include <algorithm>

#include "harness/commands.h"
#include "harness/flux.h"
#include "harness/tensor_files.h"

namespace {

int64_t count_in(const Arrays& arrays, const std::string& component) {
  return std::ranges::count_if(
      arrays, [&](const auto& entry) { return entry.first.starts_with(component); });
}

}  // namespace

TEST_CASE_FIXTURE(Flux, "flux_controlnet passes verify under every strategy") {
  succeeds("export " + train("model.from=base").string() + " net");
  const std::string files = "model.from=base model.controlnet_from=net ";
  verify_everywhere(*this, kVerifyFlux, files);
  succeeds("verify exp.toml " + files + "--nproc 2 --strategy tp model.weighting_scheme=mode");
  succeeds("verify exp.toml " + files + "--nproc 4 --strategy fsdp,tp=2 train.batch_samples=1");
  succeeds("verify exp.toml model.train_base=true --nproc 4 --strategy fsdp,tp=2");
  succeeds("verify exp.toml model.controlnet_num_single_layers=0 --nproc 4 --strategy cp=2,tp=2");
}

TEST_CASE_FIXTURE(Flux, "the frozen base keeps every bit, under weight decay too") {
  for (const std::string layout : {"", "--nproc 4 --strategy fsdp,tp=2",
                                   "--nproc 2 --strategy megatron_fsdp precision.compute=bf16"}) {
    const fs::path run = train(
        "optimizer.name=adamw optimizer.lr=0.01 optimizer.weight_decay=0.5 "
        "checkpoint.at_start=true train.allow_random_frozen=true " +
        layout);
    const Arrays before = read_checkpoint(run, 0), after = read_checkpoint(run, 3);
    CHECK(count_in(after, "transformer.") > 100);
    for (const auto& [name, weight] : after)
      CHECK_MESSAGE((weight == before.at(name)) == name.starts_with("transformer."), name);
  }
}

TEST_CASE_FIXTURE(Flux,
                  "a new ControlNet changes nothing, and only its projections learn at first") {
  const fs::path run =
      train("model.from=base train.steps=1 optimizer.weight_decay=0 checkpoint.at_start=true");
  const fs::path alone = train("model.from=base model.train_base=true train.steps=1");
  CHECK(metrics(run)[0]["loss"] == metrics(alone)[0]["loss"]);
  CHECK(metrics(run)[0]["tokens"] == 5 * (3 + 3 * 2));
  const Arrays before = read_checkpoint(run, 0);
  for (const auto& [name, weight] : read_checkpoint(run, 1)) {
    const bool is_projection =
        name.starts_with("controlnet.controlnet_") && name.find("embedder") == std::string::npos;
    CHECK_MESSAGE((weight != before.at(name)) == is_projection, name);
  }
}

TEST_CASE_FIXTURE(Flux, "checkpoints name a published base, which may move but not change") {
  const fs::path uninterrupted = train("model.from=base train.steps=4");
  const std::string run = "run exp.toml run.dir=broken train.steps=4 ";
  succeeds(run + "model.from=base train.steps=2 --nproc 2 --strategy fsdp");
  CHECK(count_in(read_checkpoint(*this / "broken", 2), "transformer.") == 0);

  export_base("other", "run.seed=1");
  refuses(run + "model.from=other",
          {"model.from", "frozen transformer in", "base (hash", "other has the hash"});
  refuses("eval exp.toml run.dir=broken model.from=other" + validation, {"other has the hash"});
  refuses(run, {"model.from", "does not load it frozen from published files"});
  fs::rename(*this / "base", *this / "moved");
  refuses(run + "model.from=base", {"base does not exist"});

  succeeds(run + "model.from=moved --nproc 3 --strategy pp");
  CHECK(metrics(*this / "broken")[3]["loss"].get<double>() ==
        Approx(metrics(uninterrupted)[3]["loss"]).epsilon(1e-5));
}

TEST_CASE_FIXTURE(Flux, "eval takes the run's ControlNet unless another is named") {
  const fs::path run = train("model.from=base");
  succeeds("export " + run.string() + " net");
  const auto loss = [&](const std::string& settings) {
    return val_loss(*this, "model.from=base " + settings);
  };
  const double trained = loss("run.dir=" + run.string());
  CHECK(trained != loss(""));
  CHECK(trained == loss("model.controlnet_from=net"));
  CHECK(trained == loss("model.controlnet_from=" + (run / "checkpoints/step-3").string()));
  const fs::path other = train("model.from=base run.seed=0 train.steps=1");
  CHECK(trained == loss("model.controlnet_from=net run.dir=" + other.string()));
}

TEST_CASE_FIXTURE(
    Flux, "a base that is a checkpoint is saved with the ControlNet, since it may be pruned") {
  const fs::path base = train("model.train_base=true") / "checkpoints/step-3";
  const fs::path run = train("model.from=" + base.string());
  CHECK(count_in(read_checkpoint(run, 3), "transformer.") > 100);
  CHECK(metrics(run)[2]["loss"] == metrics(train("model.from=base"))[2]["loss"]);
}

TEST_CASE_FIXTURE(Flux, "a run outlives the ControlNet that it started from") {
  succeeds("export " + train("model.from=base").string() + " net");
  const std::string run = "run exp.toml run.dir=on model.from=base model.controlnet_from=net ";
  const fs::path uninterrupted = train("model.from=base model.controlnet_from=net");
  succeeds(run + "train.steps=2");
  fs::remove_all(*this / "net");
  CHECK(succeeds(run).mentions("net does not exist, so the model is loaded from") == 1);
  CHECK(metrics(*this / "on")[2]["loss"] == metrics(uninterrupted)[2]["loss"]);
}

TEST_CASE_FIXTURE(Workspace, "the Flux recipes run at a small size") {
  const std::string small =
      " model.num_layers=1 model.num_single_layers=1 model.num_attention_heads=2 "
      "model.attention_head_dim=8 "
      "model.axes_dims_rope=[2,2,4] model.in_channels=48 model.fixed_prompt=true train.steps=1 "
      "precision.compute=fp32 precision.emulate=true train.allow_random_frozen=true --nproc 2 ";
  for (const std::string recipe :
       {"fill50k-fsdp", "fill50k-ddp", "fill50k-tp2", "fill50k-fp8", "synthetic", "tiny"}) {
    succeeds("run " + source_dir() + "/configs/flux/" + recipe + ".toml run.dir=" + recipe + small +
             "data.plugin=image_pairs data.resolution=8 data.path=" + source_dir() +
             "/data/circles/circles-0.tar");
  }
}

TEST_CASE_FIXTURE(Flux, "flux_controlnet refuses what does not fit") {
  succeeds("export " + train("model.from=base").string() + " net");
  const std::string run = "run exp.toml train.allow_random_frozen=true ";
  refuses(run + "model.from=net", {"FluxControlNetModel", "FluxTransformer2DModel"});
  refuses(run + "model.controlnet_from=net model.joint_attention_dim=7",
          {"joint_attention_dim = 6, but the base has 7"});
  refuses(run + "model.controlnet_from=net model.controlnet_num_layers=1",
          {"model.controlnet_from", "extra", "controlnet_blocks.1.weight"});
  refuses(run + "model.from=base model.num_layers=4",
          {"missing", "transformer.transformer_blocks.3."});
  refuses(run + "model.controlnet_num_layers=0 model.controlnet_num_single_layers=0",
          {"train_base"});
  refuses(run + "model.attention_head_dim=16", {"model.axes_dims_rope", "add up to"});
  refuses(run + "data.shape.height=5", {"sample", "5 x 4", "multiples of 2"});
  refuses(run + "train.micro_batch_tokens=8", {"has 9 tokens"});
  refuses("sample exp.toml --out drawn", {"model.t5_from"});
  json config = json::parse(read_text(*this / "net/config.json"));
  config["num_mode"] = 7;
  write("net/config.json", config.dump());
  refuses(run + "model.controlnet_from=net", {"union"});
}

TEST_CASE_FIXTURE(Workspace, "the circles train and sample alike on any ranks") {
  const std::string configs = source_dir() + "/configs/circles/",
                    brief = " train.steps=2 train.batch_samples=4 schedule.warmup_steps=0 ";
  succeeds("run " + configs + "base.toml run.dir=base" + brief);
  const std::string controlnet =
      configs + "controlnet.toml run.dir=net model.from=base/export sample.steps=2 ";
  refuses("sample " + controlnet + "--out none", {"has no checkpoint", "model.controlnet_from"});
  succeeds("run " + controlnet + "--nproc 2" + brief);
  succeeds("sample " + controlnet + "--out one");
  succeeds("sample " + controlnet + "--out two --nproc 2");
  succeeds("sample " + controlnet + "--out other run.seed=1");
  CHECK(read_text(*this / "one/grid.png") == read_text(*this / "two/grid.png"));
  CHECK(read_text(*this / "one/grid.png") != read_text(*this / "other/grid.png"));
  refuses("sample " + controlnet + "--out one sample.height=30",
          {"sample.height", "multiple of 4"});
}
