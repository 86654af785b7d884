// Exports hold what the published files held, even where the model computes with something else.
#include "harness/commands.h"
#include "harness/decoder.h"
#include "harness/tensor_files.h"

namespace {

// The fixture's blocks have only transposed matrices.
Arrays in_published_form(Arrays arrays) {
  for (auto& [name, array] : arrays) {
    if (!name.starts_with("block.")) continue;
    const Array own = array;
    const int64_t rows = own.shape[0], columns = own.shape[1];
    array.shape = {columns, rows};
    for (int64_t i = 0; i < rows * columns; ++i)
      array.values[i % columns * rows + i / columns] = own.values[i];
  }
  return arrays;
}

}  // namespace

TEST_CASE_FIXTURE(Decoder, "exports of the weights and of their EMA transpose marked matrices") {
  const fs::path run = train("ema.decay=0.5 checkpoint.export=true --nproc 2 --strategy tp");
  CHECK(read_safetensors(run / "export/model.safetensors") ==
        in_published_form(read_checkpoint(run, 3)));
  const Arrays averaged = read_safetensors(run / "export-ema/model.safetensors");
  const Arrays expected = in_published_form(read_checkpoint(run, 3, "ema"));
  CHECK(expected.size() == 13);
  for (const auto& [name, array] : expected) CHECK_MESSAGE(averaged.at(name) == array, name);
  CHECK(val_loss(*this, "model.from=" + (run / "export").string()) ==
        val_loss(*this, "run.dir=" + run.string()));
}

TEST_CASE_FIXTURE(Decoder, "LoRA transposes merged and fully trained matrices but no factor") {
  succeeds("export " + train("").string() + " base");
  const std::string lora =
      " model.from=base lora.targets=[*.query,*.up] lora.also_train=[*.output] lora.rank=3 ";
  const fs::path run = train(lora + "optimizer.lr=1 checkpoint.export=true");
  const Arrays saved = read_checkpoint(run, 3);
  const Arrays adapters = read_safetensors(run / "export/adapter_model.safetensors");
  const std::string prefix = "base_model.model.";
  for (const char* name : {"block.0.up.lora_A.weight", "block.0.up.lora_B.weight"})
    CHECK(adapters.at(prefix + name) == saved.at(name));
  const std::string whole = "block.1.output.weight";
  CHECK(adapters.at(prefix + whole) == in_published_form(saved).at(whole));

  succeeds("export " + run.string() + " merged --merge");
  const double adapted = val_loss(*this, lora + "run.dir=" + run.string());
  CHECK(val_loss(*this, "model.from=merged") == Approx(adapted).epsilon(1e-6));
  CHECK(val_loss(*this, "model.from=base") != Approx(adapted).epsilon(1e-3));
  CHECK(read_safetensors(*this / "merged/model.safetensors").at("tower.weight") ==
        read_safetensors(*this / "base/model.safetensors").at("tower.weight"));
}

TEST_CASE_FIXTURE(Decoder, "frozen parameters in no unit pass through every strategy unchanged") {
  succeeds("export " + train("run.seed=5").string() + " base");
  const Arrays base = read_safetensors(*this / "base/model.safetensors");
  const auto check_step = [&](const std::string& run, int step, const std::string& layout) {
    INFO(layout);
    succeeds("run exp.toml model.from=base checkpoint.export=true run.dir=" + run +
             " train.steps=" + std::to_string(step) + " " + layout);
    const Arrays exported = read_safetensors(*this / run / "export/model.safetensors");
    for (const char* name : {"tower.weight", "tower.patches"})
      CHECK(exported.at(name) == base.at(name));
    CHECK(exported.at("table") != base.at("table"));
  };
  int runs = 0;
  for (const char* layout :
       {"--nproc 2 --strategy ddp", "--nproc 4 --strategy hsdp=2",
        "--nproc 2 --strategy megatron_fsdp", "--nproc 4 --strategy tp=2,cp=2",
        "--nproc 4 --strategy fsdp,pp=2 strategy.fsdp.offload=true", "--nproc 2 --strategy pp"}) {
    // The first launch loads the published files, and the second resumes.
    const std::string run = "run" + std::to_string(++runs);
    for (const int step : {1, 2}) check_step(run, step, layout);
  }
}
