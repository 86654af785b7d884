// The CUDA path over whole runs. tests/sim/faults has a planted fault for each rule.
#include "harness/simulated.h"

#include <format>

#include "harness/decoder.h"
#include "harness/flux.h"
#include "harness/gpt.h"
#include "harness/mixture.h"
#include "harness/proteins.h"
#include "harness/resumable.h"
#include "harness/vlm.h"

namespace {

const Format kBf16{"precision.compute=bf16", 0x1p-8};
const Format kFp16{"precision.compute=fp16 precision.loss_scale=1024", 0x1p-11};
const std::string kValidating = "validation.max_samples=7" + kValidation;
const std::string kAccumulating = " train.micro_batch_samples=2";
const std::string kOffloading = "--nproc 2 --strategy fsdp strategy.fsdp.offload=true";
const std::string kManyRows =
    "model.hidden_size=64 model.num_attention_heads=1 train.batch_samples=16 ";
const std::string kEqualLengths = kManyRows + "data.plugin=synthetic data.shape.length=130 ";
const std::string kPackedRows =
    kManyRows + "data.path=unequal.safetensors run.cudnn_attention=true ";

// The rows of the matrix of models and fp32 layouts.
enum Simulated : uint8_t {
  kSimulateFlux,
  kSimulateGpt,
  kSimulateVlm,
  kSimulateQwen25Vl,
  kSimulateQwen3Vl,
  kSimulatedCount
};

void check_model(Workspace& workspace, Simulated model, const std::string& settings) {
  CpuRun cpu(workspace, settings);
  const Strings layouts{"", kOffloading + kAccumulating, "--nproc 2 --strategy pp" + kAccumulating};
  for (const std::string& layout : columns_of_row(model, kSimulatedCount, layouts))
    cpu.check_fp32(layout);
  cpu.check_narrow(kBf16, "");
  cpu.check_narrow(kBf16, "--nproc 4 --strategy tp=2,cp=2 train.recompute=selective");
}

void write_unequal_samples(const Workspace& workspace) {
  write_samples(workspace / "unequal.safetensors", {{120, 9}, {170, 20}, {141, 5}});
}

json last_counts(const Workspace& workspace, int gpu) {
  return read_json_lines(workspace / std::format("counts/gpu-{}.jsonl", gpu)).back();
}

void check_succeeds(const Outcome& outcome) {
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
}

std::map<std::string, std::string> files_in(const fs::path& folder, const std::string& ending) {
  std::map<std::string, std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.path().extension() == ending) files[fs::relative(entry, folder)] = read_text(entry);
  }
  REQUIRE_FALSE(files.empty());
  return files;
}

}  // namespace

TEST_CASE_FIXTURE(Workspace, "simulated GPUs: esm2 matches the CPU under every strategy") {
  CpuRun cpu(*this, kValidating);
  const std::string megatron = "--strategy megatron_fsdp=2 strategy.megatron_fsdp.";
  const Strings layouts{"",
                        "--nproc 2 --strategy ddp strategy.ddp.bucket_mb=0.003",
                        "--nproc 3 --strategy fsdp train.recompute=full" + kAccumulating,
                        "--nproc 4 --strategy hsdp=2",
                        "--nproc 2 " + megatron + "nccl_ub=true" + kAccumulating,
                        "--nproc 4 " + megatron + "outer=shard_optimizer",
                        "--nproc 2 --strategy tp",
                        "--nproc 2 --strategy cp",
                        "--nproc 3 --strategy pp" + kAccumulating,
                        "--nproc 4 --strategy fsdp,pp=2" + kAccumulating,
                        kOffloading + kAccumulating};
  for (const std::string& layout : columns_of_row(0, 2, layouts)) cpu.check_fp32(layout);
  for (const std::string& layout : columns_of_row(1, 2, layouts)) cpu.check_narrow(kBf16, layout);
  cpu.check_fp32("--nproc 4 --strategy fsdp,cp=2");
  cpu.check_fp32("--nproc 2 --strategy pp strategy.pp.schedule=interleaved" + kAccumulating);
}

TEST_CASE_FIXTURE(Workspace, "simulated GPUs: esm2 matches the CPU with each planned wait") {
  CpuRun cpu(*this, kValidating);
  cpu.check_fp32("run.fused_kernels=false");
  cpu.check_fp32(kOffloading + " optimizer.in_backward=true");
  cpu.check_fp32(kOffloading + " run.check_buffers=true");
  cpu.check_fp32(
      "--nproc 2 --strategy fsdp,pp=2 strategy.fsdp.offload=true");  // the stages share a weight
  cpu.check_narrow(kFp16, "");
  const fs::path skipping =
      train_simulated(*this, "precision.compute=fp16 precision.loss_scale=1e15");
  CHECK(metrics(skipping)[2]["loss_scale"] == 1e15 / 4);
}

TEST_CASE_FIXTURE(LabelledProteins,
                  "simulated GPUs: esm2's heads train, validate and predict as on the CPU") {
  for (const auto& [task, layouts] :
       cover({kClasses, kNumbers, kResidues}, {"", "--nproc 2 --strategy tp"})) {
    CpuRun cpu(*this, task + validation);
    for (const std::string& layout : layouts) cpu.check_fp32(layout);
    cpu.check_narrow(kBf16, "--nproc 2 --strategy fsdp");
  }
  const std::string predict =
      "predict " + (train("") / "config.toml").string() +
      " predict.path=table.csv predict.mutations=all predict.outputs=[scores,embeddings] --out ";
  succeeds(predict + "on-cpu");
  check_succeeds(simulate(*this, predict + "bf16 --nproc 2"));
  check_succeeds(simulate(*this, predict + "fp32 precision.compute=fp32"));
  std::istringstream got(read_text(*this / "fp32/scores.csv")),
      expected(read_text(*this / "on-cpu/scores.csv"));
  const auto score_in = [](const std::string& line) {
    return std::stod(line.substr(line.rfind(',') + 1));
  };
  for (std::string line, other; std::getline(expected, line);) {
    REQUIRE(std::getline(got, other));
    if (other != line) REQUIRE(score_in(other) == Approx(score_in(line)).epsilon(1e-4));
  }
  CHECK(fs::file_size(*this / "bf16/embeddings.npy") ==
        fs::file_size(*this / "on-cpu/embeddings.npy"));
}

TEST_CASE_FIXTURE(
    Gpt, "simulated GPUs: samples during training are the checkpoint's, and change nothing") {
  for (const std::string& layout : {std::string(), kOffloading}) {
    const std::string settings =
        "optimizer.lr=1 sample.classes=[3,10] sample.save_logits=true " + layout;
    const fs::path run = train_simulated(*this, settings + " sample.every_steps=2");
    CHECK((read_checkpoint(run, 3) == read_checkpoint(train_simulated(*this, settings), 3)));
    check_succeeds(simulate(*this, "sample " + (run / "config.toml").string() + " --out drawn"));
    CHECK((files_in(run / "samples/step-3", ".npy") == files_in(*this / "drawn", ".npy")));
  }
}

TEST_CASE_FIXTURE(Mixture, "simulated GPUs: experts match the CPU") {
  CpuRun cpu(*this, kSigmoid);
  cpu.check_fp32("");
  cpu.check_fp32("--nproc 4 --strategy fsdp,ep=2 train.recompute=full" + kAccumulating);
  // If every token chooses all experts, rounding cannot change a choice.
  CpuRun without_choice(*this, "model.num_experts=4 model.num_experts_per_tok=4");
  without_choice.check_narrow(
      kBf16, "--nproc 2 --strategy tp,ep train.recompute=selective" + kAccumulating);
  without_choice.check_narrow({kBf16.settings, kBf16.rounding, "8:8.0"}, "");
}

// The simulator leaves the gradient of an expert without rows as NaN, as Blackwell may.
TEST_CASE_FIXTURE(Mixture,
                  "simulated GPUs: a layer of experts is a few matmuls, and one wait at most") {
  const std::string settings = kBf16.settings + " model.num_experts=128 train.recompute=full ";
  const auto counts_with = [&](const std::string& more, const std::string& gpus) {
    const json line = metrics(train_simulated(*this, settings + more, gpus)).back();
    CHECK(line["model/idle_experts"] > 0);
    CHECK(line["grad_norm"].is_number());
    return last_counts(*this, 0);
  };
  const json grouped = counts_with("", "8");
  CHECK(grouped["launches_by_name"]["_grouped_mm"] == 2 * 2 * 4);
  const int64_t one_for_each_layer = grouped["waits"].get<int64_t>() + 2;
  CHECK(counts_with("--nproc 2 --strategy fsdp,ep", "8")["waits"] == one_for_each_layer);
  CHECK(counts_with("--nproc 2 --strategy fsdp,ep", "8:8.0")["waits"] == one_for_each_layer);
  CHECK(counts_with("", "8:8.0")["waits"] == one_for_each_layer);
}

TEST_CASE_FIXTURE(Decoder, "simulated GPUs: softcaps and attention dropout match the CPU") {
  const std::string settings = "model.softcap=1.5 model.logit_softcap=2 model.dropout=0.3 ";
  CpuRun cpu(*this, settings);
  cpu.check_fp32("run.fused_kernels=false");
  cpu.check_fp32("--nproc 2 --strategy cp train.recompute=selective");
  cpu.check_narrow(kBf16, "");
  const auto counts_with = [&](const std::string& more) {
    train_simulated(*this, more + kBf16.settings);
    return last_counts(*this, 0);
  };
  const json capped = counts_with(settings), plain = counts_with("");
  CHECK(capped["launches_by_name"].contains("AttentionUniforms"));
  for (const std::string key : {"copies_to_device", "copies_to_host", "waits"})
    CHECK_MESSAGE(capped[key] <= plain[key], key);
}

TEST_CASE_FIXTURE(Workspace, "simulated GPUs: cuDNN attends to many rows from Hopper on") {
  write_unequal_samples(*this);
  const auto launched = [&](const char* name) {
    return read_json_lines(*this / "counts/gpu-0.jsonl")[0]["launches_by_name"].contains(name);
  };
  const char *dense = "_scaled_dot_product_cudnn_attention", *packed = "cuDNN's attention";
  CpuRun(*this, kEqualLengths).check_narrow(kBf16, "--strategy fsdp train.recompute=selective");
  CHECK((launched(dense) && !launched(packed)));
  CpuRun(*this, kPackedRows).check_narrow(kBf16, "--strategy fsdp train.recompute=selective");
  CHECK((launched(packed) && !launched(dense)));
  for (const auto& [settings, gpus] : {std::pair(kEqualLengths + "run.cudnn_attention=false", "1"),
                                       {kEqualLengths + "run.deterministic=true", "1"},
                                       {kEqualLengths + "run.cudnn_attention=true", "1:8.9"},
                                       {kManyRows + "data.path=unequal.safetensors", "1"}}) {
    train_simulated(*this, settings + " train.steps=1", gpus);
    CHECK_FALSE_MESSAGE((launched(dense) || launched(packed)), settings);
  }
  CHECK(simulate(*this, "run exp.toml run.deterministic=true " + kPackedRows).status == 2);
}

TEST_CASE_FIXTURE(Workspace,
                  "simulated GPUs: the self-test names a broken kernel and its setting") {
  const std::string all = "run.fused_kernels=false";
  write_unequal_samples(*this);
  for (const auto& [broken, name, settings, remedy] : std::vector<std::array<std::string, 4>>{
           {"NormBackward", "the kernel for \"norm\"", "", all},
           {"UpdateAll", "the kernel for \"update\"", "precision.compute=fp32", all},
           {"CastToFp8", "the cast to FP8", "precision.fp8=current", all},
           {"flash attention", "flash attention (6 heads of 4)", "", all},
           {"cuDNN's attention", "cuDNN's attention (1 heads of 64)", kEqualLengths,
            "run.cudnn_attention=false"},
           {"cuDNN's attention", "cuDNN's attention (1 heads of 64)", kPackedRows,
            "run.cudnn_attention=false"}}) {
    const std::string run = "run exp.toml checkpoint.enabled=false " + settings + " train.steps=1 ";
    const Outcome stopped = simulate(*this, run, "1", broken);
    CHECK(stopped.status == 1);
    CHECK_MESSAGE(stopped.mentions("self-test: " + name + " differs") == 1, stopped.err);
    CHECK(stopped.mentions("set " + remedy) == 1);
    check_succeeds(simulate(*this, run + remedy, "1", broken));
    fs::remove_all(*this / "runs");
  }
}

TEST_CASE_FIXTURE(Workspace,
                  "simulated GPUs: a broken driver is refused unless the CPU is chosen") {
  program = "runtime-sim";
  const std::string broken = "RUNTIME_SIM_BROKEN=driver";
  const Outcome unasked = start("run exp.toml run.device=auto", broken).finish();
  CHECK(unasked.status == 2);
  CHECK(unasked.mentions("driver is broken. To train on the CPU, set run.device=cpu") == 1);
  check_succeeds(start("run exp.toml run.device=cpu", broken).finish());
}

TEST_CASE_FIXTURE(Workspace, "simulated GPUs: the timeout fires while a call of CUDA hangs") {
  const Outcome hung = simulate(*this,
                                "run exp.toml --nproc 2 --strategy ddp train.steps=100000 "
                                "run.timeout_seconds=1 optimizer.lr=0",
                                "2", "events");
  CHECK(hung.status == 1);
  CHECK_MESSAGE(hung.mentions("longer than run.timeout_seconds") == 1, hung.err);
}

TEST_CASE_FIXTURE(Workspace, "simulated GPUs: bf16's limit lets no error of 10% through") {
  CHECK(CpuRun(*this, "").excess(kBf16, "optimizer.lr=0.11") != "");
}

TEST_CASE_FIXTURE(Gpt, "simulated GPUs: gpt_c2i matches the CPU") {
  check_model(*this, kSimulateGpt, trained());
}

TEST_CASE_FIXTURE(Flux, "simulated GPUs: flux_controlnet matches the CPU") {
  succeeds("export " + train("model.from=base").string() + " net");
  check_model(*this, kSimulateFlux, "model.from=base model.controlnet_from=net");
}

TEST_CASE_FIXTURE(Vlm, "simulated GPUs: vlm matches the CPU") {
  check_model(*this, kSimulateVlm, "");
  // Only here are the ranks that share a sample's rows a group that no strategy makes.
  CpuRun(*this, "").check_fp32("--nproc 8 --strategy fsdp,tp=2,cp=2");
}

TEST_CASE_FIXTURE(QwenVl, "simulated GPUs: Qwen-VL matches the CPU") {
  check_model(*this, kSimulateQwen25Vl, kQwen25);
  check_model(*this, kSimulateQwen3Vl, kQwen3);
}

TEST_CASE_FIXTURE(Workspace, "simulated GPUs: LoRA matches the CPU") {
  CpuRun cpu(
      *this,
      "lora.targets=[*.query,*.output.dense] lora.dropout=0.2 train.allow_random_frozen=true");
  cpu.check_fp32("--nproc 4 --strategy fsdp,tp=2");
  cpu.check_narrow(kBf16, "--nproc 2 --strategy fsdp");
}

// One bit of difference ahead of a cast can move an element to the next code, which no tolerance of
// fp32 allows for. So both sides use the same arithmetic: plain ATen, and no clipping by a norm.
TEST_CASE_FIXTURE(Workspace, "simulated GPUs: emulated FP8 and FP4 give the CPU's bits") {
  program = "runtime-sim";
  for (const std::string recipe : {"fp8=delayed", "fp8=block", "fp4=nvfp4"}) {
    INFO(recipe);
    const std::string settings =
        "run.fused_kernels=false optimizer.clip_norm=0 precision.compute=fp32 "
        "precision.emulate=true precision.statistics_every_steps=2 precision." +
        recipe;
    CHECK((read_checkpoint(train_simulated(*this, settings), 3) ==
           read_checkpoint(train(settings + " run.device=cpu run.threads=1"), 3)));
  }
}

TEST_CASE_FIXTURE(Workspace, "simulated GPUs: FP8 and FP4 match their emulation on the CPU") {
  CpuRun cpu(*this, "");
  const std::string narrow = kBf16.settings + " precision.";
  for (const auto& [format, layout] : std::vector<std::pair<Format, std::string>>{
           {{narrow + "fp8=delayed", 0x1p-4}, "--nproc 2 --strategy fsdp"},
           {{narrow + "fp8=current", 0x1p-4, "1:8.9"}, ""},
           {{narrow + "fp8=block", 0x1p-4}, "--nproc 2 --strategy tp"},
           {{narrow + "fp8=mxfp8", 0x1p-4, "1:10.0"}, ""},
           {{narrow + "fp4=nvfp4", 0x1p-2, "1:10.0"}, ""}}) {
    cpu.check_narrow(format, layout);
    CHECK(read_json_lines(*this / "counts/gpu-0.jsonl")[2]["launches_by_name"]["_scaled_mm"] > 0);
  }
}

TEST_CASE_FIXTURE(Resumable, "simulated GPUs: a resumed run has the bits of an uninterrupted one") {
  for (const std::string& layout :
       {std::string("--nproc 2 --strategy fsdp precision.fp8=delayed"), kOffloading}) {
    INFO(layout);
    fs::remove_all(run);
    fs::remove_all(*this / "whole");
    const std::string command = run_six + layout + " ema.decay=0.9 checkpoint.every_steps=2 ";
    check_succeeds(simulate(*this, command + "run.dir=whole"));
    // This checkpoint was written while training continued.
    check_succeeds(simulate(*this, command + "checkpoint.resume=whole/checkpoints/step-2"));
    CHECK(metrics(run).size() == 4);
    for (const char* role : {"weight", "first_moment", "second_moment"})
      CHECK((read_checkpoint(run, 6, role) == read_checkpoint(*this / "whole", 6, role)));
  }
}

TEST_CASE_FIXTURE(Gpt, "simulated GPUs: gpt_c2i samples and prepares as the CPU does") {
  const std::string sample = "sample exp.toml " + trained() + "sample.classes=[3,10] --out ";
  succeeds(sample + "on-cpu");
  check_succeeds(simulate(*this, sample + "fp32 precision.compute=fp32 --nproc 2"));
  CHECK((files_in(*this / "fp32", ".npy") == files_in(*this / "on-cpu", ".npy")));
  check_succeeds(simulate(*this, sample + "bf16"));
  CHECK(files_in(*this / "bf16", ".npy").size() == 2);

  fs::create_directory(*this / "images");
  fs::copy(source_dir() + "/data/garments/held-out", *this / "images/garments");
  const std::string prepare = "prepare exp.toml prepare.path=images --out ";
  succeeds(prepare + "codes-on-cpu");
  check_succeeds(simulate(*this, prepare + "codes --nproc 2"));
  CHECK((files_in(*this / "codes", ".npy") == files_in(*this / "codes-on-cpu", ".npy")));
}

TEST_CASE_FIXTURE(Workspace, "simulated GPUs: flux_controlnet samples and prepares") {
  const std::string configs = source_dir() + "/configs/circles/";
  const std::string brief = " train.steps=1 train.batch_samples=2 schedule.warmup_steps=0 ";
  const std::string controlnet =
      configs + "controlnet.toml run.dir=net model.from=base/export sample.steps=2 ";
  succeeds("run " + configs + "base.toml run.dir=base run.device=cpu" + brief);
  check_succeeds(simulate(*this, "run " + controlnet + brief));
  check_succeeds(simulate(*this, "sample " + controlnet + "--out one"));
  check_succeeds(simulate(*this, "sample " + controlnet + "--out two --nproc 2"));
  CHECK((files_in(*this / "one", ".png") == files_in(*this / "two", ".png")));

  const std::string prepare = "prepare " + controlnet + "precision.compute=fp32 data.resolution=8 ";
  succeeds(prepare + "--out on-cpu run.device=cpu");
  check_succeeds(simulate(*this, prepare + "--out simulated"));
  CHECK((files_in(*this / "simulated", ".safetensors") ==
         files_in(*this / "on-cpu", ".safetensors")));
}

TEST_CASE_FIXTURE(Workspace, "simulated GPUs: each step's work is counted") {
  train_simulated(*this, "--nproc 2 --strategy ddp log.events=true run.dir=counted");
  for (const int rank : {0, 1}) {
    const auto steps = read_json_lines(*this / std::format("counts/gpu-{}.jsonl", rank));
    REQUIRE(steps.size() == 3);
    const json &last = steps[2], &launches = last["launches_by_name"];
    CHECK(launches["UpdateAll"] == 1);
    CHECK(launches["_flash_attention_forward"] == 2);
    CHECK(launches["_flash_attention_backward"] == 2);
    CHECK(launches["addmm.dtype_out"] > 0);
    // The sums, the counts and the maxima are each copied once, as fp64.
    CHECK(last["copies_to_host"] == 3);
    CHECK(last["bytes_to_host"] == 8 * (2 + 4 + 8));
    int64_t collectives = 0, bytes = 0;
    for (const json& event :
         read_json_lines(*this / std::format("counted/logs/events-{}.jsonl", rank))) {
      if (event["step"] != 2 || event["event"] != "start") continue;
      ++collectives;
      bytes += event["bytes"].get<int64_t>();
    }
    CHECK(steps[1]["collectives"] == collectives);
    CHECK(steps[1]["bytes_in_collectives"] == bytes);
  }
}

TEST_CASE_FIXTURE(Workspace, "simulated GPUs: more layers add no upload and no wait") {
  for (const std::string layout :
       {"--nproc 4 --strategy tp=2,cp=2", "--nproc 2 --strategy pp train.micro_batch_samples=2",
        "--nproc 4 --strategy tp=2,cp=2 strategy.tp.overlap=false strategy.cp.method=all_gather"}) {
    INFO(layout);
    train_simulated(*this, layout + " model.num_hidden_layers=3");
    const json fewer = last_counts(*this, 1);
    train_simulated(*this, layout + " model.num_hidden_layers=5");
    const json more = last_counts(*this, 1);
    CHECK(more["launches"] > fewer["launches"]);
    for (const char* key : {"copies_to_device", "copies_to_host", "waits"})
      CHECK_MESSAGE(more[key] == fewer[key], key);
    CHECK(more["copies_to_host"] == 3);  // the step's metrics, and no shape
  }
}

TEST_CASE_FIXTURE(Flux, "simulated GPUs: Flux's blocks launch no kernel for each sample") {
  const auto launches = [&](int samples) {
    train_simulated(*this, std::format("model.from=base train.batch_samples={}", samples));
    return last_counts(*this, 0)["launches_by_name"];
  };
  const json two = launches(2), four = launches(4);
  for (const char* name :
       {"NormForward", "NormBackward", "AddGated", "Rotate", "addcmul", "sum.dim_IntList"})
    CHECK_MESSAGE(two.value(name, 0) == four.value(name, 0), name);
  CHECK(two["AddGated"] > 0);
}

TEST_CASE_FIXTURE(Workspace,
                  "simulated GPUs: one rank under fsdp joins matmuls and copies no more") {
  const std::string model = "model.hidden_size=48 model.num_hidden_layers=3 --strategy ";
  train_simulated(*this, model + "none");
  const json plain = last_counts(*this, 0);
  train_simulated(*this, model + "fsdp");
  const json sharded = last_counts(*this, 0);
  CHECK(sharded["bytes_by_name"]["copy_"] <= plain["bytes_by_name"]["copy_"]);
  // Each block but the last has one weight gradient in place of three.
  CHECK(sharded["launches_by_name"]["addmm.dtype_out"] ==
        plain["launches_by_name"]["addmm.dtype_out"].get<int>() - 2 * 2);
}

TEST_CASE_FIXTURE(Workspace, "simulated GPUs: FP8 casts a whole weight once a step") {
  const auto casts = [&](int micro_batches) {
    train_simulated(*this, std::format("precision.fp8=delayed train.micro_batch_samples=2 "
                                       "data.plugin=synthetic train.batch_samples={} "
                                       "data.shape.length=9",
                                       2 * micro_batches));
    return last_counts(*this, 0)["launches_by_name"]["CastToFp8"].get<int>();
  };
  // The two blocks have 12 weights, 12 gradients and 9 inputs.
  CHECK(casts(1) == 12 + 21);
  CHECK(casts(3) == 12 + 3 * 21);
}

TEST_CASE_FIXTURE(Workspace, "simulated GPUs: a plugin that breaks a rule ends the run") {
  const Outcome touching =
      simulate(*this, "run exp.toml model.plugin=unruly precision.compute=fp32");
  CHECK(touching.status == 70);
  CHECK(touching.mentions("step 1, forward only: [host access] the host, in plugin unruly,") == 1);
  const Outcome waiting =
      simulate(*this, "run exp.toml run.dir=waits model.plugin=probe model.fault=read_back");
  CHECK(waiting.status == 70);
  CHECK(waiting.mentions("step 2, forward only: [unplanned wait] a blocking copy of") == 1);
}

TEST_CASE_FIXTURE(Workspace, "simulated GPUs: a variable sets their number and their kind") {
  CHECK(simulate(*this, "run exp.toml --nproc 3 --strategy ddp", "2").mentions("it has 2") == 1);
  CHECK(simulate(*this, "run exp.toml", "1:7.5").mentions("(sm_75), fp32") == 1);
  CHECK(simulate(*this, "run exp.toml", "1:9").mentions("expected COUNT or COUNT:CAPABILITY") == 1);
}
