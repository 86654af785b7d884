// Checkpoints, exports and model.from.
#include "harness/commands.h"
#include "harness/tensor_files.h"

namespace {

class Exported : public Workspace {
 public:
  Exported() : run(train("--strategy fsdp --nproc 3 validation.max_samples=9" + kValidation)) {
    succeeds("export " + run.string() + " out");
    weights = read_safetensors(*this / "out/model.safetensors");
    write("from.toml",
          "[run]\ndevice = 'cpu'\n[model]\nplugin = 'esm2'\nfrom = 'out'\n[data]\nplugin = "
          "'tensors'\npath = 'samples.safetensors'\n");
  }

  void check_loss(const std::string& config, const std::string& settings = "") const {
    CHECK(val_loss(*this, settings, config) ==
          Approx(metrics(run, "val_loss").back()["val_loss"].get<double>()).epsilon(1e-6));
  }

  fs::path run;
  Arrays weights;
};

}  // namespace

TEST_CASE_FIXTURE(Exported, "an export holds the checkpoint's weights and loads again") {
  for (const auto& [name, array] : read_checkpoint(run, 3)) {
    if (!name.ends_with("inv_freq")) CHECK_MESSAGE(weights.at(name) == array, std::string(name));
  }
  CHECK(weights.contains("esm.encoder.layer.1.attention.self.rotary_embeddings.inv_freq"));
  check_loss("from.toml", "--strategy fsdp --nproc 2");
  check_loss("from.toml", "model.from=out/model.safetensors");
  check_loss("exp.toml", "--strategy fsdp --nproc 2 run.dir=" + run.string());
  check_loss("exp.toml", "model.from=out run.dir=" + train("run.seed=1").string());
  refuses("eval exp.toml model.intermediate_size=8 run.dir=" + run.string() + validation,
          {"another model", "[35]", "[8]"});

  succeeds("export " + run.string() + "/checkpoints/step-3 half --dtype bf16");
  const Array half = read_safetensors(*this / "half/model.safetensors").at("lm_head.dense.weight");
  CHECK(half.dtype == "BF16");
  CHECK(half.values[5] == Approx(weights.at("lm_head.dense.weight").values[5]).epsilon(0.004));
}

TEST_CASE_FIXTURE(Exported, "sharded weights load and an index cannot leave its folder") {
  std::map<std::string, Arrays> shards;
  json index;
  for (const auto& [name, array] : weights) {
    const std::string file =
        name.starts_with("lm_head") ? "model-2.safetensors" : "model-1.safetensors";
    shards[file][name] = array;
    index["weight_map"][name] = file;
  }
  fs::remove(*this / "out/model.safetensors");
  for (const auto& [file, arrays] : shards) write_safetensors(*this / "out" / file, arrays);
  write("out/model.safetensors.index.json", index.dump());
  check_loss("from.toml");

  fs::remove(*this / "out/model-2.safetensors");
  refuses("eval from.toml", {"model-2.safetensors", "No such file"});
  write("out/model.safetensors.index.json", R"({"weight_map": {"a": "../samples.safetensors"}})");
  refuses("eval from.toml", {"not in its folder"});
}

TEST_CASE_FIXTURE(Exported,
                  "missing and extra and misshapen tensors are listed and accepted on request") {
  const Array kept = weights.at("lm_head.layer_norm.bias");
  weights.erase("lm_head.dense.bias");
  weights["classifier.weight"] = {{1}, {1}};
  weights["lm_head.bias"] = {{2}, {1, 2}};
  weights["esm.contact_head.regression.bias"] = {{1}, {1}};
  write_safetensors(*this / "out/model.safetensors", weights);
  refuses("run from.toml train.steps=0 --strategy fsdp --nproc 2",
          {"from.toml:5: model.from", "1 missing:\n    lm_head.dense.bias",
           "1 extra:\n    classifier.weight", "lm_head.bias: got [2], expected [33]",
           "model.strict=false"});

  CHECK(succeeds("run from.toml train.steps=0 model.strict=false").mentions("classifier.weight") ==
        1);
  const Arrays loaded = read_checkpoint(*this / "runs/from", 0);
  CHECK(loaded.at("lm_head.layer_norm.bias") == kept);
  CHECK(loaded.at("lm_head.bias").values == std::vector<double>(33, 0));
}

TEST_CASE_FIXTURE(Exported, "weights of another kind or cut short name the cause") {
  Arrays untied = weights;
  untied["lm_head.decoder.weight"] = weights.at("esm.embeddings.word_embeddings.weight");
  untied["lm_head.decoder.weight"].values[0] += 1;
  write_safetensors(*this / "out/model.safetensors", untied);
  refuses("eval from.toml", {"lm_head.decoder.weight differ"});
  fs::resize_file(*this / "out/model.safetensors",
                  fs::file_size(*this / "out/model.safetensors") - 1);
  refuses("eval from.toml", {"model.safetensors", "cut short"});
  write("out/model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  refuses("eval from.toml", {"model.safetensors", "Git LFS"});
  write("out/config.json", R"({"position_embedding_type": "absolute"})");
  refuses("eval from.toml", {"config.json", "position_embedding_type"});
  write("out/config.json", "{");
  refuses("eval from.toml", {"config.json", "not a valid config"});
}

TEST_CASE_FIXTURE(Exported, "a damaged checkpoint is never exported") {
  const fs::path shard = run / "checkpoints/step-3/rank-00001.safetensors";
  std::string bytes = read_text(shard);
  bytes.back() ^= 1;
  write(shard, bytes);
  refuses("export " + run.string() + " again", {"step-3", "checksum"});
  CHECK_FALSE(fs::exists(*this / "again/model.safetensors"));
  refuses("export nowhere again", {"nowhere", "does not exist"});
}
