#include "settings/options.h"

#include <runtime/option.hpp>

#include <algorithm>

namespace runtime {
namespace {

using rt::Option;

constexpr double kMaxBatchSamples = 1 << 24;

Declarations run_options() {
  return {
      Option::string("dir",
                     "The run's folder, relative to the current one. Default: runs/ and "
                     "the config file's name"),
      Option::integer("seed", "Decides the initial weights, the data order and every random draw")
          .defaults_to("0"),
      Option::string("device", "auto takes the local rank's GPU if there is one")
          .defaults_to("'auto'")
          .one_of("auto|cpu|cuda"),
      Option::integer("threads", "Compute threads per rank. Default: the rank's share of the cores")
          .at_least(1)
          .at_most(4096),
      Option::boolean("fused_kernels", "false runs every layer as plain ATen operators")
          .defaults_to("true"),
      Option::boolean("cudnn_attention",
                      "Use cuDNN's attention for large batches on Hopper and Blackwell GPUs")
          .defaults_to("false"),
      Option::boolean("deterministic", "Allow only algorithms that give the same bits on every run")
          .defaults_to("false"),
      Option::boolean("shared_memory",
                      "CPU ranks of one host copy straight from each other; false uses sockets")
          .defaults_to("true"),
      Option::boolean("check_rows",
                      "If a strategy splits rows, refuse a model that mixes them outside attention")
          .defaults_to("true"),
      Option::boolean(
          "check_buffers",
          "For testing strategies: delay collectives, and fill the memory that they own "
          "or that was freed with NaN")
          .defaults_to("false"),
      Option::real("time_limit_seconds",
                   "Save and stop this long after the launch, with status 142")
          .above(0),
      Option::real("startup_timeout_seconds",
                   "How long a rank waits for the others before the first step")
          .defaults_to("1800")
          .above(0)
          .at_most(1e6),
      Option::real("timeout_seconds", "How long a rank waits for the others from then on")
          .defaults_to("600")
          .above(0)
          .at_most(1e6),
      Option::path("plugin_path", "Folders to search for plugins first").list().defaults_to("[]"),
  };
}

Declarations model_options() {
  return {
      Option::string("plugin", "A model plugin's name, or the path of its .so").required(),
      Option::path(
          "from",
          "Start from these weights: a folder, a safetensors or PyTorch file, or a checkpoint")
          .or_hub_name(),
      Option::boolean("strict", "false lists and accepts missing, extra and misshapen tensors")
          .keeps_results()
          .defaults_to("true"),
      Option::string("freeze", "Patterns of parameters that do not train").list().defaults_to("[]"),
  };
}

Declarations data_options() {
  return {
      Option::string("plugin", "A dataset plugin's name, or the path of its .so").required(),
      Option::boolean("shuffle", "Reshuffle the training data each epoch").defaults_to("true"),
      Option::real("validation_fraction", "The share of the samples held out for validation")
          .defaults_to("0")
          .at_least(0)
          .below(1),
      Option::integer("max_skipped", "Damaged samples that may be skipped, for each epoch")
          .keeps_results()
          .defaults_to("0")
          .at_least(0),
      Option::integer("workers", "Threads per rank that prepare batches")
          .keeps_results()
          .defaults_to("2")
          .at_least(1)
          .at_most(256),
  };
}

Declarations validation_options() {
  return {
      Option::integer("every_steps", "Validate this often, besides after the last step")
          .at_least(1),
      Option::integer("max_samples", "Use only the first so many samples").at_least(1),
  };
}

Declarations train_options() {
  return {
      Option::integer("steps", "The number of updates").at_least(0).instead_of("epochs"),
      Option::real("epochs", "Passes over the data, rounded up to whole steps")
          .above(0)
          .at_most(1e6)
          .instead_of("steps"),
      Option::integer("batch_samples", "Samples per step, over all ranks")
          .defaults_to("8")
          .at_least(1)
          .at_most(kMaxBatchSamples)
          .instead_of("batch_tokens"),
      Option::integer("batch_tokens", "Each step takes the longest run of whole samples that fits")
          .at_least(1)
          .at_most(1 << 30)
          .instead_of("batch_samples"),
      Option::integer("micro_batch_samples", "The most samples per rank and pass")
          .keeps_results()
          .at_least(1)
          .instead_of("micro_batch_tokens"),
      Option::integer("micro_batch_tokens", "The most tokens per rank and pass")
          .keeps_results()
          .at_least(1)
          .instead_of("micro_batch_samples"),
      Option::integer("max_skipped_steps",
                      "A step whose gradient is not finite is skipped; more than this many in a "
                      "row stop the run")
          .keeps_results()
          .defaults_to("10")
          .at_least(0),
      Option::boolean("allow_random_frozen",
                      "Accept frozen weights that are random or untrained, as for a benchmark")
          .keeps_results()
          .defaults_to("false"),
      Option::string("recompute",
                     "What the backward pass computes again: selective keeps attention and matrix "
                     "products, full keeps only a unit's inputs")
          .keeps_results()
          .defaults_to("'none'")
          .one_of("none|selective|full"),
      Option::integer("recompute_every", "Recompute only every n-th of the chosen units")
          .keeps_results()
          .defaults_to("1")
          .at_least(1),
      Option::string("recompute_units", "Patterns of the units to recompute")
          .keeps_results()
          .list()
          .defaults_to("['*']"),
  };
}

Declarations optimizer_options() {
  return {
      Option::string("name", "adam and sgd add the decay to the gradient; adamw decouples it")
          .defaults_to("'adamw'")
          .one_of("adamw|adam|sgd"),
      Option::real("lr", "The peak learning rate").defaults_to("1e-3").at_least(0),
      Option::real("betas", "Adam's two averaging rates")
          .list()
          .defaults_to("[0.9, 0.999]")
          .at_least(0)
          .below(1),
      Option::real("eps", "Added to Adam's denominator").defaults_to("1e-8").above(0),
      Option::real("momentum", "For sgd").defaults_to("0").at_least(0).below(1),
      Option::real("weight_decay", "As in torch.optim").defaults_to("0").at_least(0),
      Option::string("no_decay", "Patterns of parameters without decay").list().defaults_to("[]"),
      Option::real("lr_scale", "pattern = factor on the rate; the longest matching pattern wins")
          .table()
          .defaults_to("{}")
          .at_least(0),
      Option::real("clip_norm", "The most that the global gradient norm may be; 0 turns it off")
          .defaults_to("0")
          .at_least(0),
      Option::boolean("in_backward",
                      "Update each unit right after its backward pass, and free its gradients")
          .keeps_results()
          .defaults_to("false"),
  };
}

Declarations ema_options() {
  return {Option::real("decay",
                       "Keep a moving average of the weights, of which each update retains this "
                       "share; --ema then uses it")
              .above(0)
              .below(1)};
}

Declarations lora_options() {
  return {
      Option::string("targets",
                     "Patterns of the linear layers that get adapters; all else is frozen")
          .list(),
      Option::integer("rank", "Of each adapter").defaults_to("8").at_least(1).at_most(1 << 16),
      Option::real("alpha", "An adapter's output is scaled by this / rank. Default: rank").above(0),
      Option::real("dropout", "On an adapter's input").defaults_to("0").at_least(0).below(1),
      Option::string("also_train", "Patterns of layers that train in full beside them")
          .list()
          .defaults_to("[]"),
  };
}

Declarations schedule_options() {
  return {
      Option::string("kind", "How the rate falls after the warm-up")
          .defaults_to("'constant'")
          .one_of("constant|linear|cosine"),
      Option::integer("warmup_steps", "The rate rises in a line over this many updates")
          .defaults_to("0")
          .at_least(0),
      Option::real("init_lr", "The first rate. Default: lr / (warmup_steps + 1)").at_least(0),
      Option::real("end_lr", "The rate from end_step on").defaults_to("0").at_least(0),
      Option::integer("end_step", "Where the fall ends. Default: the last step").at_least(1),
  };
}

Declarations precision_options() {
  return {
      Option::string("compute", "auto is bf16 on a GPU that has it, and fp32 elsewhere")
          .defaults_to("'auto'")
          .one_of("auto|fp32|tf32|bf16|fp16"),
      Option::string("reduce", "The type in which gradients travel between ranks")
          .defaults_to("'fp32'")
          .one_of("fp32|bf16|fp16"),
      Option::string("master",
                     "The type of the weights that are updated, of their gradients and of the "
                     "optimizer's state; bf16 needs bf16 compute")
          .defaults_to("'fp32'")
          .one_of("fp32|bf16"),
      Option::real("loss_scale", "With fp16: the first factor on the loss. It halves on overflow")
          .defaults_to("65536")
          .at_least(1),
      Option::integer("loss_scale_steps",
                      "With fp16: the factor doubles after so many steps without overflow")
          .defaults_to("2000")
          .at_least(1),
      Option::string("fp8", "How the blocks' linear layers are scaled into FP8")
          .defaults_to("'off'")
          .one_of("off|delayed|current|block|mxfp8"),
      Option::string("fp8_format",
                     "hybrid has E5M2 gradients; auto is that for delayed and current, else e4m3")
          .defaults_to("'auto'")
          .one_of("auto|hybrid|e4m3"),
      Option::integer("fp8_history", "With delayed: the steps whose largest magnitudes are kept")
          .defaults_to("1024")
          .at_least(1)
          .at_most(1 << 16),
      Option::string("fp8_algorithm", "With delayed: which of those gives the scale")
          .defaults_to("'max'")
          .one_of("max|most_recent"),
      Option::integer("fp8_margin", "With delayed: leave room for values 2^margin times as large")
          .defaults_to("0")
          .at_least(0)
          .at_most(16),
      Option::integer("fp8_layers", "Counted from 1. Default: all that fp4_layers does not list")
          .list()
          .at_least(1),
      Option::string("fp4", "The same in FP4").defaults_to("'off'").one_of("off|nvfp4"),
      Option::integer("fp4_layers", "Counted from 1. Default: all that fp8_layers does not list")
          .list()
          .at_least(1),
      Option::boolean("emulate", "Round to FP8 and FP4, but multiply in fp32, on any device")
          .defaults_to("false"),
      Option::integer("statistics_every_steps",
                      "Write what FP8 and FP4 do to each matrix to logs/precision-RANK.jsonl")
          .keeps_results()
          .at_least(1),
  };
}

Declarations log_options() {
  return {
      Option::integer("every_steps", "Log this often, besides the last step")
          .defaults_to("1")
          .at_least(1),
      Option::boolean("tensorboard", "Also write the metrics and sampled images to tensorboard/")
          .defaults_to("true"),
      Option::boolean("events", "Write each rank's units and collectives to logs/events-RANK.jsonl")
          .defaults_to("false"),
  };
}

Declarations profile_options() {
  return {
      Option::integer("first_step", "Record from this step on, counted from 1").at_least(1),
      Option::integer("steps", "How many to record").defaults_to("3").at_least(1).at_most(1000),
      Option::integer("ranks", "Those that record").list().defaults_to("[0]").at_least(0),
      Option::string("output", "chrome writes logs/trace-RANK.json; nvtx marks ranges for Nsight")
          .defaults_to("'chrome'")
          .one_of("chrome|nvtx"),
  };
}

Declarations checkpoint_options() {
  return {
      Option::boolean("enabled", "false saves nothing, not even the last step").defaults_to("true"),
      Option::integer("every_steps", "Save this often, besides after the last step").at_least(1),
      Option::real("every_seconds", "Save when the last save is this old; 0 turns that off")
          .defaults_to("1800")
          .at_least(0),
      Option::integer("keep_timed",
                      "Keep only the newest so many of those. Default: 2, unless every_seconds is "
                      "set")
          .at_least(1),
      Option::boolean("at_start", "Also save step 0").defaults_to("false"),
      Option::path(
          "dir",
          "Where the step-N folders go; all hosts must share it. Default: checkpoints/ in run.dir"),
      Option::integer("keep", "Keep only the newest so many. Default: all").at_least(1),
      Option::integer(
          "keep_best",
          "Save at each validation, and keep so many with the lowest loss besides the newest")
          .at_least(1),
      Option::path("resume",
                   "auto goes on from the newest whole checkpoint; never refuses an earlier run")
          .defaults_to("'auto'")
          .one_of("auto|never"),
      Option::string("allow_changes",
                     "Patterns of the settings that may differ from the checkpoint's on resuming")
          .list()
          .defaults_to("[]"),
      Option::boolean("weights_only",
                      "Leave out the optimizer's state, unless the run is being stopped. It cannot "
                      "resume from these")
          .defaults_to("false"),
      Option::boolean("async", "Write while training goes on").defaults_to("true"),
      Option::integer(
          "staging_mib",
          "The most main memory per rank for that; training waits for the rest to be written")
          .defaults_to("8192")
          .at_least(0)
          .at_most(1 << 30),
      Option::real("timeout_seconds", "How long a rank waits for the others to write their files")
          .defaults_to("3600")
          .above(0)
          .at_most(1e6),
      Option::boolean("export",
                      "After the last step, write the published format to export/ in run.dir")
          .defaults_to("false"),
      Option::string("export_dtype", "That export's type")
          .defaults_to("'fp32'")
          .one_of("fp32|bf16|fp16"),
  };
}

}  // namespace

const std::vector<std::pair<std::string, Declarations>>& host_options() {
  static const std::vector<std::pair<std::string, Declarations>> sections = {
      {"run", run_options()},
      {"model", model_options()},
      {"data", data_options()},
      {"validation", validation_options()},
      {"train", train_options()},
      {"optimizer", optimizer_options()},
      {"schedule", schedule_options()},
      {"ema", ema_options()},
      {"lora", lora_options()},
      {"precision", precision_options()},
      {"strategy", {Option::string("plugin", "The path of its .so. Default: the table's name")}},
      {"checkpoint", checkpoint_options()},
      {"log", log_options()},
      {"profile", profile_options()},
  };
  return sections;
}

const Declarations& host_options(std::string_view section) {
  return std::ranges::find(host_options(), section,
                           [](const auto& s) { return std::string_view(s.first); })
      ->second;
}

}  // namespace runtime
