#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "commands.h"
#include "tensor_files.h"

namespace {

constexpr double kImage = 3;

// Of seven samples two have pictures, so that most ranks and the second step have none.
class Vlm : public Workspace {
 public:
  Vlm() {
    write("exp.toml", R"(
      run = {device = "cpu", timeout_seconds = 60}
      data = {plugin = "tensors", path = "talks.safetensors", shuffle = false}
      train = {steps = 3, batch_samples = 3}
      optimizer = {name = "sgd", lr = 0.3}
      [model]
      plugin = "vlm"
      model_type = "mistral"
      vocab_size = 23
      hidden_size = 16
      intermediate_size = 21
      num_hidden_layers = 2
      num_attention_heads = 4
      num_key_value_heads = 2
      sliding_window = 6
      tie_word_embeddings = true
      initializer_range = 0.2
      z_loss_coeff = 0.01
      image_token_index = 3
      vision_model_type = "pixtral"
      vision_hidden_size = 16
      vision_intermediate_size = 10
      vision_num_hidden_layers = 2
      vision_num_attention_heads = 2
      vision_image_size = 6
      vision_patch_size = 2
    )");
    write_talks({{6, 2, 4, 4, 2, 2}, {}, {}, {}, {}, {}, {2, 6}});
  }

  // Each sample's pictures, as heights and widths.
  void write_talks(const std::vector<std::vector<double>>& sizes, int64_t spare_tokens = 0) const {
    std::mt19937 random(1);
    Arrays arrays;
    for (size_t i = 0; i < sizes.size(); ++i) {
      const std::string name = std::to_string(i) + ".";
      const int64_t pictures = std::ssize(sizes[i]) / 2;
      std::vector<double> ids(spare_tokens, kImage), pixels(pictures * 3 * 6 * 6);
      for (int64_t j = 0; j < pictures; ++j)
        ids.insert(ids.end(), static_cast<size_t>(sizes[i][2 * j] * sizes[i][2 * j + 1] / 4),
                   kImage);
      std::vector<double> labels(ids.size(), -100);
      for (size_t j = 0; j < 2 + 3 * i; ++j) labels.push_back(ids.emplace_back(4 + random() % 19));
      for (double& pixel : pixels) pixel = std::normal_distribution()(random);
      arrays[name + "input_ids"] = {{std::ssize(ids)}, ids, "I64"};
      arrays[name + "labels"] = {{std::ssize(ids)}, labels, "I64"};
      if (pictures == 0) continue;
      arrays[name + "pixel_values"] = {{pictures, 3, 6, 6}, pixels};
      arrays[name + "image_sizes"] = {{pictures, 2}, sizes[i], "I64"};
    }
    write_safetensors(*this / "talks.safetensors", arrays);
  }
};

const std::string kLora = " lora.targets=[*.layers.*_proj,*.linear_2] lora.rank=2 lora.alpha=40 ";

}  // namespace

TEST_CASE_FIXTURE(Vlm, "vlm passes verify under every strategy, with pictures on some ranks only") {
  verify_everywhere(*this, "");
  write_talks({{6, 6, 6, 6}, {}, {}, {}, {}, {}, {6, 6}});
  for (const std::string kind :
       {"clip_vision_model",
        "vit model.vision_num_key_value_heads=2 model.vision_num_attention_heads=4"})
    succeeds(
        "verify exp.toml --nproc 8 --strategy fsdp,cp=2,tp=2 model.loss_per_token=false "
        "model.vision_model_type=" +
        kind);
}

TEST_CASE_FIXTURE(Vlm, "LoRA passes verify under every strategy, with its dropout on") {
  verify_everywhere(*this, kLora + "lora.dropout=0.3 lora.also_train=[*.linear_1]");
  CHECK(metrics(train(kLora + "lora.dropout=0.3"))[1]["loss"] != metrics(train(kLora))[1]["loss"]);
}

TEST_CASE_FIXTURE(Workspace, "LoRA adapts other models too") {
  succeeds(
      "verify exp.toml lora.targets=[*.query,*.output.dense] lora.dropout=0.2 --nproc 4 --strategy "
      "fsdp,tp=2");
  succeeds("export " + train("").string() + " base");
  const fs::path run = train("model.from=base lora.targets=[*.query] optimizer.lr=1");
  succeeds("export " + run.string() + " merged --merge");
  const double adapted =
      val_loss(*this, "model.from=base lora.targets=[*.query] run.dir=" + run.string());
  CHECK(val_loss(*this, "model.from=merged") == doctest::Approx(adapted).epsilon(1e-6));
  CHECK(val_loss(*this, "model.from=base") != doctest::Approx(adapted).epsilon(1e-6));
}

TEST_CASE_FIXTURE(Vlm,
                  "a LoRA run saves only its adapters, and resumes and merges with a moved base") {
  succeeds("export " + train("").string() + " base");
  const std::string run = "run exp.toml run.dir=broken" + kLora;
  const fs::path unbroken = train("model.from=base" + kLora);
  succeeds(run + "model.from=base train.steps=2 --nproc 2 --strategy tp");
  const Arrays saved = read_checkpoint(*this / "broken", 2);
  CHECK(saved.size() == 2 * (4 * 7 + 1));
  fs::rename(*this / "base", *this / "moved");
  refuses("export broken merged --merge", {"model.from", "does not exist"});
  succeeds("export broken merged --merge model.from=moved");
  succeeds(run + "model.from=moved --nproc 2 --strategy fsdp");
  CHECK(metrics(*this / "broken")[2]["loss"].get<double>() ==
        doctest::Approx(metrics(unbroken)[2]["loss"]).epsilon(1e-5));
  refuses(run + "model.from=moved lora.rank=3", {"another model"});
}

TEST_CASE_FIXTURE(Vlm, "vlm and LoRA refuse what does not fit") {
  const std::string run = "run exp.toml ";
  refuses(run + "lora.targets=[q_proj]", {"lora.targets", "matches no matrix", "whole name"});
  refuses(run + "lora.targets=[*.embed_tokens]",
          {"lora.targets", "not the weight of a linear layer"});
  refuses(run + "lora.rank=4", {"lora.targets", "missing"});
  refuses("export " + train("").string() + " out --merge", {"no adapters"});
  refuses(run + "model.model_type=llama", {"model.sliding_window"});
  refuses(run + "model.vision_feature_layer=3", {"model.vision_feature_layer", "-3 to 2"});
  refuses(run + "model.vision_image_size=4", {"talks.safetensors: sample 0", "picture 0 is 6 x 2"});
  refuses(run + "data.plugin=conversations", {"tokenizer.json", "model.tokenizer"});
  write_talks({{2, 2}}, 1);
  refuses(run, {"talks.safetensors: sample 0", "2 image tokens", "give 1 rows"});
}

TEST_CASE_FIXTURE(Vlm, "new layers that add to the residual shrink with depth") {
  const Arrays weights = read_checkpoint(train("train.steps=0 model.intermediate_size=4000"), 0);
  const auto deviation = [&](const std::string& name) {
    const std::vector<double>& values =
        weights.at("language_model.model.layers." + name + "_proj.weight").values;
    return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                     static_cast<double>(values.size()));
  };
  CHECK(deviation("1.mlp.gate") / 0.2 == doctest::Approx(1).epsilon(0.01));
  CHECK(deviation("0.mlp.down") / 0.2 == doctest::Approx(std::sqrt(0.5)).epsilon(0.01));
  CHECK(deviation("1.mlp.down") / 0.2 == doctest::Approx(0.5).epsilon(0.01));
}

TEST_CASE_FIXTURE(Workspace, "the recipes for pictures and text run, one after the other") {
  const std::string configs = SOURCE_DIR "/configs/vlm/", garments = SOURCE_DIR "/data/garments";
  const std::string brief =
      " train.steps=2 train.batch_samples=2 schedule.warmup_steps=0 precision.compute=fp32 --nproc "
      "2 data.path=" +
      garments + "/train.tar ";
  succeeds("run " + configs + "tiny.toml run.dir=tiny checkpoint.export=true" + brief);
  const std::string sample =
      "sample " + configs + "tiny.toml run.dir=tiny --out said sample.temperature=1 ";
  const std::string answers = succeeds(sample).out;
  CHECK(read_json_lines(*this / "said/answers.jsonl").size() == 8);
  CHECK(succeeds(sample + "--nproc 2").out == answers);
  CHECK(succeeds(sample + "run.seed=1").out != answers);
  refuses(sample + "'sample.prompt=<image><image><image>'", {"sample.image", "got 8 pictures"});
  succeeds("run " + configs + "pixtral-12b.toml model.from=tiny/export" + brief);

  const std::string sizes =
      " model.hidden_size=8 model.num_attention_heads=2 model.num_hidden_layers=1 "
      "model.intermediate_size=8 "
      "model.vocab_size=321 model.vision_model_type=clip_vision_model model.vision_hidden_size=12 "
      "model.vision_intermediate_size=8 "
      "model.vision_num_hidden_layers=2 model.vision_image_size=64 model.tokenizer=" +
      garments;
  succeeds("run " + configs + "llava-stage1.toml" + sizes + brief);
  succeeds("run " + configs +
           "llava-stage2.toml model.from=runs/llava-stage1/export model.chat_format=chatml" +
           brief);
}
