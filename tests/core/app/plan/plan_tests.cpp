// `runtime plan` against real runs. Run with -s to see the figures.
#include <format>
#include <regex>

#include "harness/decoder.h"

namespace {

const std::string kConfigs = source_dir() + "/configs/";

const std::string kMidSize =
    "exp.toml model.hidden_size=96 model.intermediate_size=384 model.num_hidden_layers=6 "
    "optimizer.name=adamw data.plugin=synthetic data.shape.length=96 train.batch_samples=8 ";

// Returns the sizes on the first line that starts with `label`, in bytes.
std::vector<double> sizes_after(const std::string& text, const std::string& label) {
  const size_t start = text.find("\n  " + label);
  REQUIRE_MESSAGE(start != std::string::npos, label, text);
  const std::string line = text.substr(start, text.find('\n', start + 1) - start);
  const std::regex size(R"(([0-9.]+) ([MG])iB)");
  std::vector<double> sizes;
  for (std::sregex_iterator match(line.begin(), line.end(), size), end; match != end; ++match)
    sizes.push_back(std::stod((*match)[1]) * ((*match)[2] == "G" ? 1 << 30 : 1 << 20));
  return sizes;
}

class Planned : public Workspace {
 public:
  std::string plan(const std::string& arguments) const { return succeeds("plan " + arguments).out; }

  double seconds(const std::string& arguments) const {
    const std::string text = plan(arguments), label = "seconds per step";
    return std::stod(text.substr(text.find(label) + label.size()));
  }

  fs::path run(const std::string& arguments) const {
    fs::remove_all(*this / "run");
    succeeds("run " + arguments +
             " run.dir=run train.steps=2 checkpoint.enabled=false log.events=true");
    return *this / "run";
  }

  void check_memory(std::string arguments) const {
    arguments += " run.device=cpu";
    const double planned = std::ranges::max(sizes_after(plan(arguments), "total"));
    const double measured = metrics(run(arguments)).back()["peak_tensor_bytes"];
    CHECK_MESSAGE(std::abs(planned / measured - 1) <= 0.15,
                  std::format("{}: planned {:.3f} of {:.1f} MiB", arguments, planned / measured,
                              measured / (1 << 20)));
  }
};

}  // namespace

TEST_CASE_FIXTURE(Planned, "planned memory is within 15% of a run's under every strategy") {
  for (const std::string layout :
       {"", "train.recompute=full", "train.recompute=selective",
        "optimizer.in_backward=true ema.decay=0.9", "precision.compute=bf16",
        "--nproc 2 --strategy ddp", "--nproc 4 --strategy fsdp", "--nproc 4 --strategy hsdp=2",
        "--nproc 2 --strategy megatron_fsdp train.micro_batch_samples=1", "--nproc 2 --strategy tp",
        "--nproc 2 --strategy cp", "--nproc 3 --strategy pp train.micro_batch_samples=1",
        "--nproc 2 --strategy pp strategy.pp.schedule=interleaved train.micro_batch_samples=1",
        "--nproc 4 --strategy fsdp,tp=2 lora.targets=*.query train.allow_random_frozen=true"}) {
    check_memory(kMidSize + layout);
  }
}

TEST_CASE_FIXTURE(Planned, "a plan counts the chunks of attention with a softcap and dropout") {
  write("capped.toml", read_text(Decoder() / "exp.toml"));
  const std::string capped =
      "capped.toml model.softcap=1.5 model.logit_softcap=2 model.dropout=0.3 "
      "data.plugin=synthetic train.batch_samples=1 ";
  check_memory(capped + "data.shape.length=700");
  const auto on_gpu = [&](const std::string& length) {
    return sizes_after(plan(capped + "run.device=cuda data.shape.length=" + length), "total").at(0);
  };
  CHECK(on_gpu("32768") < 2 * on_gpu("16384"));
}

TEST_CASE_FIXTURE(Planned, "planned memory is within 15% of a run's for every model") {
  check_memory(kConfigs + "flux/tiny.toml --nproc 2 'data.shape={height=48,width=48,text=32}'");
  check_memory(kConfigs + "vlm/tiny.toml --nproc 2 data.plugin=synthetic data.shape.length=128");
  check_memory(kConfigs + "vlm/motion.toml --nproc 2 data.plugin=synthetic data.shape.length=128");
  check_memory(kConfigs + "fashion.toml --nproc 2 data.plugin=synthetic train.batch_samples=8");
  check_memory(
      "exp.toml model.plugin=toy data.plugin=synthetic data.shape.length=512 --nproc 2 --strategy "
      "fsdp model.kv_heads=1 train.batch_samples=32");
}

TEST_CASE_FIXTURE(Planned, "planned traffic equals that of a run's collectives") {
  // Six micro-batches, which is more than the plan goes through.
  for (const std::string layout : {"fsdp", "ddp", "tp", "cp", "pp"}) {
    const std::string arguments =
        kMidSize + "train.batch_samples=12 train.micro_batch_samples=1 --nproc 2 --strategy " +
        layout;
    double measured = 0;
    for (const json& line : read_json_lines(run(arguments) / "logs/events-0.jsonl")) {
      if (line["step"] != 2 || line["event"] != "start" || line["operation"] == "receive") continue;
      const bool is_halved =
          line["operation"] == "all_gather" || line["operation"] == "reduce_scatter";
      measured += line["bytes"].get<double>() / (is_halved ? 2 : 1);
    }
    INFO(layout);
    CHECK(sizes_after(plan(arguments), "in all").at(0) == Approx(measured).epsilon(0.02));
  }
}

TEST_CASE_FIXTURE(Planned, "a plan counts experts, and their traffic if the load is even") {
  // With tiny initial weights, attention adds nothing that the tokens share, so they choose evenly.
  write("moe.toml", R"(
    data = {plugin = "synthetic", shape = {length = 256}}
    train = {batch_samples = 4}
    run = {device = "cpu"}
    [model]
    plugin = "vlm"
    model_type = "qwen3_moe"
    vocab_size = 2048
    hidden_size = 64
    num_hidden_layers = 4
    num_attention_heads = 4
    num_experts = 16
    num_experts_per_tok = 3
    moe_intermediate_size = 96
    initializer_range = 1e-3
    rms_norm_eps = 1e-12
  )");
  for (const std::string layout : {"fsdp", "fsdp,ep=2", "ddp,ep=4 strategy.ep.chunks=2"})
    check_memory("moe.toml optimizer.lr=0 --nproc 4 --strategy " + layout);
  double measured = 0;
  for (const json& line : read_json_lines(*this / "run/logs/events-0.jsonl")) {
    if (line["step"] == 2 && line["event"] == "start" && line["operation"] == "all_to_all")
      measured += line["bytes"].get<double>();
  }
  CHECK(sizes_after(plan("moe.toml --nproc 4 --strategy ddp,ep=4"), "all_to_all").at(0) ==
        Approx(measured).epsilon(0.08));
}

TEST_CASE_FIXTURE(Planned, "the search for Qwen3-30B-A3B puts an expert group on each node") {
  const std::string text =
      plan(kConfigs + "moe/qwen3-30b-a3b.toml --nproc 8 --strategy none --memory 80GiB");
  INFO(text);
  CHECK(text.find("1.00 x   --strategy fsdp,ep=8\n") != std::string::npos);
  CHECK(text.find("--strategy fsdp,ep=4") != std::string::npos);
}

TEST_CASE_FIXTURE(Planned, "the state of ESM-2 15B on 1024 ranks follows from its parameters") {
  constexpr double kParameters = 15'129'098'273, kShard = kParameters / 1024;
  const std::string arguments =
      kConfigs + "bionemo/15b.toml precision.master=fp32 train.batch_samples=2048 --nproc 1024";
  const std::string text = plan(arguments);
  INFO(text);
  CHECK(text.find("1024 ranks (shard 1024), 8 per node; GPU, bf16") != std::string::npos);
  CHECK(text.find("input_ids [1024]") != std::string::npos);
  CHECK(sizes_after(text, "optimizer state").at(0) == Approx(8 * kShard).epsilon(0.01));
  CHECK(sizes_after(text, "reduce_scatter").at(0) == Approx(2 * kParameters).epsilon(0.01));
  // The last of the 48 blocks is gathered only once.
  CHECK(sizes_after(text, "all_gather").at(0) ==
        Approx(4 * kParameters - 2 * kParameters / 48).epsilon(0.01));

  const std::string offloaded = plan(arguments + " strategy.fsdp.offload=true");
  CHECK(offloaded.find("optimizer state") == std::string::npos);
  CHECK(sizes_after(offloaded, "offloaded").at(0) == Approx(18 * kShard).epsilon(0.01));
}

TEST_CASE_FIXTURE(Planned, "the layouts that a plan lists fit") {
  const std::string arguments =
      kConfigs + "bionemo/3b.toml --nproc 16 train.batch_samples=32 --strategy ddp";
  const std::string text = plan(arguments + " --memory 16GiB");
  INFO(text);
  CHECK(text.find("This layout does not fit") != std::string::npos);
  const std::regex row(R"( x   (--strategy .*))");
  int listed = 0;
  for (std::sregex_iterator match(text.begin(), text.end(), row), end; match != end;
       ++match, ++listed) {
    const std::string own = arguments.substr(0, arguments.find("--strategy")) + (*match)[1].str();
    CHECK(std::ranges::max(sizes_after(plan(own), "total")) <= 0.9 * 16 * (1 << 30));
  }
  CHECK(listed >= 2);
  CHECK(text.find("--strategy ddp\n") == std::string::npos);
  CHECK(plan(arguments + " --memory 100MB").find("None of the layouts") != std::string::npos);
}

TEST_CASE_FIXTURE(Planned, "the time of one rank is its FLOPs over the device's rate") {
  // Eight samples of 96 tokens go through six blocks of width 96, and the head.
  const double tokens = 8 * 96, matmuls = 2 * 96 * (6 * 12 * 96 + 96 + 33), pairs = 6 * 96 * 96;
  const std::string one = kMidSize + "--shape length=96 --tflops 1e-3 ";
  CHECK(seconds(one) == Approx(tokens * (3 * matmuls + 14 * pairs) / 1e9).epsilon(0.01));
  CHECK(seconds(one + "train.recompute=full") / seconds(one) == Approx(4.0 / 3).epsilon(0.02));
  CHECK(seconds(one + "train.recompute=selective") == Approx(seconds(one)));
  std::smatch rate;
  const std::string text = plan(one);
  REQUIRE(std::regex_search(text, rate, std::regex(R"(tokens per second +(\d+))")));
  CHECK(std::stod(rate[1]) == Approx(tokens / seconds(one)).epsilon(0.01));
}

TEST_CASE_FIXTURE(Planned, "the time of a pipeline has its schedule's bubble") {
  // The plan extrapolates from fewer micro-batches than these 24.
  const std::string pp = kMidSize +
                         "--shape length=96 model.num_hidden_layers=8 train.batch_samples=24 "
                         "train.micro_batch_samples=1 --tflops 1e-3 ";
  const auto bubble = [&](const char* schedule) {
    return 24 * (4 * seconds(pp + "--nproc 4 --strategy pp strategy.pp.schedule=" + schedule) /
                     seconds(pp) -
                 1);
  };
  // In micro-batches. The head makes the last stage a little longer.
  CHECK(bubble("1f1b") == Approx(3.9).epsilon(0.1));
  CHECK(bubble("interleaved") == Approx(2.4).epsilon(0.1));
  // Attention has no weight gradient to defer, so more than a third of 1f1b's bubble remains.
  CHECK(bubble("zero_bubble") == Approx(2.4).epsilon(0.1));
}

TEST_CASE_FIXTURE(Planned, "the time counts only the communication that compute does not hide") {
  const auto hidden_share = [&](const std::string& layout) {
    const std::string job = kMidSize + "--nproc 1 --nnodes 2 --tflops 1e-3 --strategy " + layout;
    const double free = seconds(job), bytes = sizes_after(plan(job), "in all")[0];
    const double limited =
        seconds(std::format("{} --network-bandwidth {}", job, 2e-9 * bytes / free));
    return 1 - (limited - free) / (free / 2);
  };
  CHECK(hidden_share("tp") > 0.75);
  CHECK(hidden_share("fsdp") > 0.75);
  CHECK(std::abs(hidden_share("tp strategy.tp.overlap=false")) < 0.05);
}

TEST_CASE_FIXTURE(Planned, "the search tries recomputation and micro-batches beside each layout") {
  const std::string job = kMidSize + "--shape length=2048 --nproc 4 train.batch_samples=";
  const std::string small = plan(job + "16 --memory 30MiB");
  INFO(small);
  CHECK(small.find("--strategy fsdp train.recompute=full train.micro_batch_samples=1\n") !=
        std::string::npos);
  CHECK(
      std::regex_search(small, std::regex(R"(--strategy fsdp,cp=\d train.micro_batch_samples=)")));
  CHECK(plan(kMidSize + "train.batch_samples=1 --nproc 16 --memory 1GiB").find("tp=2,cp=8") !=
        std::string::npos);
}

TEST_CASE_FIXTURE(Planned, "the layouts show the ranks that get no sample") {
  const std::string arguments = "exp.toml --nproc 32 --memory 80GiB train.batch_samples=";
  const std::string text = plan(arguments + "2");
  INFO(text);
  CHECK(std::regex_search(text, std::regex(R"( 30 +[\d.]+ x   --strategy ddp\n)")));
  CHECK(text.find("Idle ranks") != std::string::npos);
  CHECK(plan(arguments + "32").find("Idle ranks") == std::string::npos);
}

TEST_CASE_FIXTURE(Planned, "a model whose sizes are unknown is not guessed") {
  refuses("plan " + kConfigs + "vlm/pixtral-12b.toml", {"model.from", "model.hidden_size"});
}

TEST_CASE_FIXTURE(Planned, "the search does not depend on the config's own layout") {
  const auto layouts = [&](const std::string& tables) {
    write("own.toml", "extends = 'exp.toml'\n" + tables);
    const std::string text = plan("own.toml --nproc 4 train.batch_samples=2 --memory 1.5GiB");
    return text.substr(text.find("Layouts that fit"));
  };
  const std::string with_none = layouts("");
  CHECK(with_none.find("--strategy fsdp,cp=2") != std::string::npos);
  CHECK(layouts("[strategy.cp]\nsize = 4\n") == with_none);
}

TEST_CASE_FIXTURE(Planned, "a plan opens no weights and no data and leaves nothing behind") {
  succeeds("export " + train("").string() + " published");
  write("published/model.safetensors", "damaged");
  write("bare.toml", "[model]\nplugin = 'esm2'\nfrom = 'published'\n[data]\nplugin = 'proteins'\n");
  CHECK(plan("bare.toml data.max_length=77").find("77 tokens") != std::string::npos);
  CHECK(plan("bare.toml data.path=absent --shape length=50").find("50 tokens") !=
        std::string::npos);
  CHECK(!fs::exists(*this / "runs"));
  write("lone/c2i.pt", "damaged");
  for (const std::string from : {"lone/c2i.pt", "lab/gpt/c2i.pt@v2"}) {
    const Outcome outcome = succeeds("plan " + kConfigs + "fashion.toml model.from=" + from);
    CHECK(outcome.mentions("model.from is ignored") == 1);
  }
  CHECK(command("plan bare.toml --memory 80").mentions("--memory: Missing mandatory unit") == 1);
  refuses("plan " + kConfigs + "flux/tiny.toml --shape height=16777216,width=16777216",
          {"at most"});
  refuses("plan bare.toml --shape lenght=50", {"\"lenght\"", "length"});
  refuses("plan bare.toml --shape 50", {"NAME=SIZE"});
  refuses("plan bare.toml model.from=absent", {"does not exist"});
  refuses("plan bare.toml --nproc 3 --strategy tp=2", {"--nproc 2 would work"});
  refuses("plan bare.toml --nproc 1024 --nnodes 1024", {"at most 65536"});
}

TEST_CASE_FIXTURE(Planned, "a plan counts the workspace of deterministic flash attention") {
  const std::string sample =
      "exp.toml run.device=cuda model.hidden_size=256 model.num_attention_heads=4 "
      "data.plugin=synthetic data.shape.length=8064 train.batch_samples=1 run.deterministic=";
  const auto total = [&](const char* value) {
    return sizes_after(plan(sample + value), "total")[0];
  };
  // It keeps 33 copies in place of one, each of 8,192 rows of 256 floats. The peak may have been
  // elsewhere before.
  const double copies = (total("true") - total("false")) / (8192 * 256 * 4);
  CHECK(copies > 28);
  CHECK(copies < 32.1);
}
