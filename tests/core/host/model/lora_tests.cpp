#include "harness/commands.h"
#include "harness/tensor_files.h"
#include "harness/vlm.h"

namespace {

const std::string kLora =
    " lora.targets=[*.layers.*_proj,*.linear_2] lora.rank=2 lora.alpha=40 "
    "train.allow_random_frozen=true ";

}  // namespace

TEST_CASE_FIXTURE(Vlm, "LoRA passes verify under every strategy, with its dropout on") {
  verify_everywhere(*this, kVerifyLora, kLora + "lora.dropout=0.3 lora.also_train=[*.linear_1]");
  CHECK(metrics(train(kLora + "lora.dropout=0.3"))[1]["loss"] != metrics(train(kLora))[1]["loss"]);
}

TEST_CASE_FIXTURE(Workspace, "LoRA adapts other models too") {
  succeeds(
      "verify exp.toml lora.targets=[*.query,*.output.dense] lora.dropout=0.2 --nproc 4 --strategy "
      "fsdp,tp=2");
  succeeds("export " + train("").string() + " base");
  refuses("run exp.toml model.from=base lora.targets=[*.query] lora.also_train=[*.word_embeddings]",
          {"two layers share"});
  const fs::path run = train("model.from=base lora.targets=[*.query] optimizer.lr=1");
  succeeds("export " + run.string() + " merged --merge");
  const double adapted =
      val_loss(*this, "model.from=base lora.targets=[*.query] run.dir=" + run.string());
  CHECK(val_loss(*this, "model.from=merged") == Approx(adapted).epsilon(1e-6));
  CHECK(val_loss(*this, "model.from=base") != Approx(adapted).epsilon(1e-6));
}

TEST_CASE_FIXTURE(Vlm,
                  "a LoRA run saves only its adapters, and resumes and merges with a moved base") {
  succeeds("export " + train("").string() + " base");
  const std::string run = "run exp.toml run.dir=broken" + kLora;
  const fs::path uninterrupted = train("model.from=base" + kLora);
  succeeds(run + "model.from=base train.steps=2 --nproc 2 --strategy tp");
  const Arrays saved = read_checkpoint(*this / "broken", 2);
  CHECK(saved.size() == 2 * (4 * 7 + 1));
  fs::rename(*this / "base", *this / "moved");
  refuses("export broken merged --merge", {"model.from", "does not exist"});
  succeeds("export broken merged --merge model.from=moved");
  succeeds(run + "model.from=moved --nproc 2 --strategy fsdp");
  CHECK(metrics(*this / "broken")[2]["loss"].get<double>() ==
        Approx(metrics(uninterrupted)[2]["loss"]).epsilon(1e-5));
  refuses(run + "model.from=moved lora.rank=3 checkpoint.allow_changes=lora.*", {"another model"});
}

TEST_CASE_FIXTURE(
    Vlm, "a new run continues from a checkpoint's adapters or their export, on the same base") {
  validation = " validation.path=talks.safetensors ";
  succeeds("export " + train("").string() + " base");
  const std::string first = "model.from=base lora.also_train=[*.linear_1]" + kLora;
  const fs::path run = train(first);
  succeeds("export " + run.string() + " adapter");
  const double trained = val_loss(*this, first + "run.dir=" + run.string());
  for (const fs::path& adapter : {run / "checkpoints/step-3", fs::path("adapter")}) {
    const std::string start = "model.from=base model.adapter_from=" + adapter.string();
    CHECK(val_loss(*this, start) == trained);
    CHECK((read_checkpoint(train(start + " train.steps=0 --nproc 2 --strategy tp"), 0) ==
           read_checkpoint(run, 3)));
    // Layers that the adapter lacks get new ones, which start with no effect.
    CHECK(val_loss(*this, start + " lora.targets=all-linear") == trained);
  }
  refuses("run exp.toml model.from=" + (run / "checkpoints/step-3").string(),
          {"model.adapter_from"});

  const std::string start = "model.from=base model.adapter_from=adapter lora.targets=all-linear ";
  const fs::path uninterrupted = train(start);
  succeeds("run exp.toml run.dir=broken train.steps=2 " + start);
  fs::remove_all(*this / "adapter");
  succeeds("run broken/config.toml train.steps=3");
  CHECK((read_checkpoint(*this / "broken", 3) == read_checkpoint(uninterrupted, 3)));
  succeeds("export broken merged --merge");
  CHECK(val_loss(*this, "model.from=merged") ==
        Approx(val_loss(*this, "", "broken/config.toml")).epsilon(1e-5));
}

TEST_CASE_FIXTURE(Vlm, "LoRA refuses what does not fit") {
  const std::string run = "run exp.toml ";
  refuses(run + "lora.targets=[query]", {"lora.targets", "matches no matrix", "q_proj, up_proj"});
  refuses(run + "lora.targets=[*.embed_tokens] train.allow_random_frozen=true",
          {"lora.targets", "not the weight of a linear layer"});
  refuses(run + "lora.rank=4", {"lora.targets", "missing"});
  refuses("export " + train("").string() + " out --merge", {"no adapters"});
}
