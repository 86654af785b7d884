#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness/commands.h"
#include "harness/tensor_files.h"
#include "harness/vlm.h"

TEST_CASE_FIXTURE(Vlm, "vlm passes verify under every strategy, with images on some ranks only") {
  verify_everywhere(*this, kVerifyVlm, "");
  write_conversations({{6, 6, 6, 6}, {}, {}, {}, {}, {}, {6, 6}});
  for (const std::string kind :
       {"clip_vision_model", "siglip_vision_model model.model_type=qwen3",
        "vit model.vision_num_key_value_heads=2 model.vision_num_attention_heads=4"})
    succeeds(
        "verify exp.toml --nproc 8 --strategy fsdp,cp=2,tp=2 model.loss_per_token=false "
        "model.vision_model_type=" +
        kind);
}

TEST_CASE_FIXTURE(Vlm, "vlm refuses what does not fit") {
  const std::string run = "run exp.toml ";
  refuses(run + "model.model_type=llama", {"model.sliding_window"});
  refuses(run + "model.vision_feature_layer=3", {"model.vision_feature_layer", "-3 to 2"});
  refuses(run + "model.vision_image_size=4", {"talks.safetensors: sample 0", "image 0 is 6 x 2"});
  refuses(run + "data.plugin=conversations", {"tokenizer.json", "model.tokenizer"});
  write_conversations({{2, 2}}, 1);
  refuses(run, {"talks.safetensors: sample 0", "2 image tokens", "give 1 rows"});
}

TEST_CASE_FIXTURE(Vlm, "a number in a model's JSON is not cast to an integer") {
  write("bare.toml", "model.plugin = 'vlm'\ndata.plugin = 'synthetic'");
  for (const std::string number : {"1.5", "1e300", "18446744073709551615"}) {
    for (const std::string& entry :
         {R"("image_token_id": )" + number, R"("vision_feature_layer": [0, )" + number + "]"}) {
      write("llava/config.json", R"({"model_type": "llava", "text_config": {}, )" + entry + "}");
      refuses("plan bare.toml model.from=llava", {"config.json", "expected integers"});
    }
    write("words/tokenizer.json", R"({"model": {"vocab": {"a": )" + number + "}}}");
    refuses("plan bare.toml model.tokenizer=words model.vision_model_type=vit model.hidden_size=64",
            {"tokenizer.json", "got the id"});
  }
}

TEST_CASE_FIXTURE(Vlm, "new layers that add to the residual shrink with depth") {
  const Arrays weights = read_checkpoint(train("train.steps=0 model.intermediate_size=4000"), 0);
  const auto deviation = [&](const std::string& name) {
    const std::vector<double>& values =
        weights.at("language_model.model.layers." + name + "_proj.weight").values;
    return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                     static_cast<double>(values.size()));
  };
  CHECK(deviation("1.mlp.gate") / 0.2 == Approx(1).epsilon(0.01));
  CHECK(deviation("0.mlp.down") / 0.2 == Approx(std::sqrt(0.5)).epsilon(0.01));
  CHECK(deviation("1.mlp.down") / 0.2 == Approx(0.5).epsilon(0.01));
}

TEST_CASE_FIXTURE(Workspace, "the recipes for images and text run, one after the other") {
  const std::string configs = source_dir() + "/configs/vlm/",
                    garments = source_dir() + "/data/garments";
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
  refuses(sample + "'sample.prompt=<image><image><image>'", {"sample.image", "got 8 images"});
  succeeds("run " + configs + "pixtral-12b.toml model.from=tiny/export" + brief);

  const std::string sizes =
      " model.hidden_size=8 model.num_attention_heads=2 model.num_hidden_layers=1 "
      "model.intermediate_size=8 "
      "model.vocab_size=321 model.vision_model_type=clip_vision_model model.vision_hidden_size=12 "
      "model.vision_intermediate_size=8 "
      "model.vision_num_hidden_layers=2 model.vision_image_size=64 model.tokenizer=" +
      garments;
  succeeds("run " + configs + "llava-stage1.toml train.allow_random_frozen=true" + sizes + brief);
  succeeds("run " + configs +
           "llava-stage2.toml model.from=runs/llava-stage1/export model.chat_format=chatml" +
           brief);
}

TEST_CASE_FIXTURE(Vlm, "vlm: the reported FLOPs count each image's patches and the scored rows") {
  // One sample, with images of 3 and 4 patches before two tokens of answer.
  write_conversations({{6, 2, 4, 4}});
  const json step = metrics(train("model.z_loss_coeff=0 train.batch_samples=1 train.steps=1"))[0];
  const double patches = 7, tokens = 9, answers = 2;
  const double patching = patches * 2 * 16 * 12, projector = patches * 2 * 2 * 16 * 16;
  const double encoder_layer = patches * 2 * 16 * (4 * 16 + 3 * 10) + (3 * 3 + 4 * 4) * 4 * 16;
  const double decoder_layer =
      tokens * 2 * 16 * (2 * 16 + 2 * 8 + 3 * 21) + tokens * tokens * 2 * 16;
  const double head = answers * 2 * 16 * 23;
  const double dropped = (tokens - answers) * 2 * 16 * (16 + 3 * 21);  // after the last attention
  CHECK(
      step["tflops"].get<double>() * step["step_seconds"].get<double>() * 1e12 ==
      Approx(3 * (patching + 2 * encoder_layer + projector + 2 * decoder_layer - dropped + head)));
}
