#include "harness/commands.h"
#include "harness/vlm.h"

TEST_CASE_FIXTURE(QwenVl, "Qwen-VL passes verify under every strategy, with images and videos") {
  verify_everywhere(*this, kVerifyQwen2Vl, kQwen2);
  verify_everywhere(*this, kVerifyQwen25Vl, kQwen25);
  verify_everywhere(*this, kVerifyQwen3Vl, kQwen3);
}

TEST_CASE_FIXTURE(QwenVl, "Qwen-VL refuses what does not fit") {
  const std::string run = std::string("run exp.toml") + kQwen25;
  refuses(run + "model.vision_num_hidden_layers=2", {"qwen2_5_vl does not have", "vision_depth"});
  refuses(run + "model.head_dim=16", {"model.head_dim", "qwen2_5_vl does not have"});
  refuses(run + "model.vision_num_heads=8", {"model.vision_hidden_size", "a multiple of 32"});
  refuses(run + "model.mrope_section=[1,1,1]", {"model.mrope_section", "half the head size, 4"});
  refuses(run + "model.video_token_id=3", {"both have the id 3"});
  refuses(run + "model.video_num_frames=9 model.video_max_frames=8", {"video_max_frames, 8"});
  refuses(run + "model.vision_spatial_merge_size=4", {"sample 0", "[1, 6, 10]", "multiples of 4"});
  refuses(run + "model.video_token_id=1", {"sample 0", "fewer video tokens"});
  refuses(run + "model.vision_spatial_merge_size=1", {"sample 0", "needs 60 image tokens"});
  write_conversations({{1, 2, 2}}, 1);
  refuses(run, {"sample 0", "more image tokens"});
}

TEST_CASE_FIXTURE(QwenVl, "synthetic data has neither image nor video tokens") {
  succeeds(std::string("run exp.toml data.plugin=synthetic data.shape.length=64") + kQwen3);
}

TEST_CASE_FIXTURE(QwenVl, "Qwen-VL: the reported FLOPs count windows, frames and cells") {
  // An image of 2 x 6 patches has windows of 8 and 4. Its 3 tokens precede 3 of text.
  write_conversations({{1, 2, 6}});
  const json step = metrics(train(std::string("train.batch_samples=1 train.steps=1") + kQwen25))[0];
  const double patches = 12, cells = 3, tokens = 6, answers = 2;
  const double patching = patches * 2 * 16 * 6, merger = cells * 2 * 64 * (64 + 32);
  const double blocks =
      3 * patches * 2 * 16 * (4 * 16 + 3 * 10) + (2 * (8 * 8 + 4 * 4) + 12 * 12) * 4 * 16;
  const double layer = tokens * 2 * 32 * (2 * 32 + 2 * 16 + 3 * 21) + tokens * tokens * 2 * 32;
  const double dropped = (tokens - answers) * 2 * 32 * (32 + 3 * 21), head = answers * 2 * 32 * 23;
  CHECK(step["tflops"].get<double>() * step["step_seconds"].get<double>() * 1e12 ==
        Approx(3 * (patching + blocks + merger + 2 * layer - dropped + head)));
}

TEST_CASE_FIXTURE(Workspace, "a tiny Qwen-VL learns from video which way a shape moves") {
  const std::string config = source_dir() + "/configs/vlm/motion.toml run.device=cpu ";
  const std::string shown = succeeds("prepare " + config + "prepare.show=1").out;
  CHECK(shown ==
        "--- sample 0: 74 tokens, ⟦5 supervised⟧\n<|im_start|>user\n"
        "<|vision_start|><|video_pad|>×36<|vision_end|>\nWhich way does it move?<|im_end|>\n"
        "<|im_start|>assistant\n⟦left<|im_end|>⟧\n\n");
  refuses("prepare " + config, {"--out"});

  succeeds("run " + config + "--nproc 2");
  // Each held-out clip is followed by its reverse.
  const std::string answers = "left\nright\nright\nleft\nup\ndown\ndown\nup\n";
  CHECK(succeeds("sample " + config + "--out said").out == answers);
  CHECK(succeeds("sample " + config + "--out said sample.batch_samples=3 --nproc 2").out ==
        answers);
}
