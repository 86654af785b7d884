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
                     "The run's output folder, relative to the current folder. Default: runs/NAME "
                     "for the config NAME.toml"),
      Option::integer(
          "seed", "The seed for the initial weights, the data order and all other random numbers")
          .defaults_to("0"),
      Option::string("device",
                     "auto uses the local rank's GPU if there is one, and the CPU otherwise")
          .defaults_to("'auto'")
          .one_of("auto|cpu|cuda"),
      Option::integer("threads", "Compute threads per rank. Default: the rank's share of the cores")
          .at_least(1)
          .at_most(4096),
      Option::boolean("fused_kernels",
                      "If false, every layer runs its reference implementation in ATen operators")
          .defaults_to("true"),
      Option::boolean("cudnn_attention",
                      "Use cuDNN's attention for large batches on Hopper and Blackwell GPUs. "
                      "Default: only for samples of equal length"),
      Option::boolean("deterministic",
                      "Use only algorithms whose results are bitwise identical on every run")
          .defaults_to("false"),
      Option::boolean("shared_memory",
                      "CPU ranks on one node copy directly from each other's memory. If false, "
                      "they use sockets")
          .defaults_to("true"),
      Option::boolean("check_rows",
                      "If a strategy splits a sample's rows (tokens) across ranks, check at "
                      "start-up that the model combines rows only in attention")
          .defaults_to("true"),
      Option::boolean(
          "check_buffers",
          "Debug a strategy: delay collectives, and fill their buffers and freed memory with NaN")
          .defaults_to("false"),
      Option::real("time_limit_seconds",
                   "Save a checkpoint and exit with status 142 this many seconds after the launch")
          .above(0),
      Option::real("startup_timeout_seconds",
                   "How long a rank waits for the others before the first step")
          .defaults_to("1800")
          .above(0)
          .at_most(1e6),
      Option::real("timeout_seconds",
                   "How long a rank waits for the others once training has started")
          .defaults_to("600")
          .above(0)
          .at_most(1e6),
      Option::path("plugin_path", "Folders to search for plugins first").list().defaults_to("[]"),
  };
}

Declarations model_options() {
  return {
      Option::string("plugin", "A model plugin's name, or the path of its .so").required(),
      Option::path("from",
                   "The initial weights: a folder, a safetensors or PyTorch file, or a checkpoint")
          .or_hub_name(),
      Option::path("adapter_from",
                   "A LoRA adapter to continue from, on top of the weights in from: PEFT's or "
                   "diffusers' folder or file, or a checkpoint")
          .or_hub_name(),
      Option::boolean(
          "strict",
          "If false, missing, extra and misshapen tensors cause a warning instead of an error")
          .keeps_results()
          .defaults_to("true"),
      Option::string("freeze", "Name patterns of the parameters to freeze")
          .list()
          .defaults_to("[]"),
  };
}

Declarations data_options() {
  return {
      Option::string("plugin", "A dataset plugin's name, or the path of its .so").required(),
      Option::boolean("shuffle", "Reshuffle the training data each epoch").defaults_to("true"),
      Option::real("validation_fraction", "The fraction of the samples held out for validation")
          .defaults_to("0")
          .at_least(0)
          .below(1),
      Option::integer("max_skipped", "The number of damaged samples that may be skipped per epoch")
          .keeps_results()
          .defaults_to("0")
          .at_least(0),
      Option::integer("workers", "Data loader threads per rank")
          .keeps_results()
          .defaults_to("2")
          .at_least(1)
          .at_most(256),
  };
}

Declarations validation_options() {
  return {
      Option::integer("every_steps", "Validate every N steps, as well as after the last step")
          .at_least(1),
      Option::integer("max_samples", "Validate on only the first N samples").at_least(1),
      Option::boolean("at_start", "Also validate the initial weights, as step 0")
          .defaults_to("false"),
  };
}

Declarations sample_options() {
  return {
      Option::integer("every_steps",
                      "During training, write samples to samples/step-N in run.dir every N steps, "
                      "and after the last step")
          .at_least(1),
      Option::boolean("at_start", "Also sample with the initial weights, as step 0")
          .defaults_to("false"),
  };
}

Declarations mix_options() {
  return {Option::real("weight",
                       "The dataset's share of the samples, relative to the other weights. 0 "
                       "leaves it out")
              .required()
              .at_least(0)
              .at_most(1e18)};
}

Declarations remote_options() {
  return {
      Option::path("cache_dir",
                   "The folder for what is read from s3:// and hf:// URLs. Default: "
                   "~/.cache/runtime"),
      Option::real("cache_gib", "The disk space for cached data, which a node's ranks share")
          .defaults_to("20")
          .at_least(0.01)
          .at_most(1e6),
      Option::real("retry_seconds", "How long a request to S3 or for a Hub dataset is retried")
          .defaults_to("300")
          .at_least(0)
          .at_most(1e6),
  };
}

Declarations logger_options() {
  return {
      Option::string("plugin", "The path of the logger's .so. Default: the table's name"),
      Option::boolean("enabled", "If false, the logger is not used").defaults_to("true"),
  };
}

Declarations train_options() {
  return {
      Option::integer("steps", "The number of optimizer steps").at_least(0).instead_of("epochs"),
      Option::real("epochs", "Passes over the data, rounded up to whole steps")
          .above(0)
          .at_most(1e6)
          .instead_of("steps"),
      Option::integer("batch_samples", "The global batch size: samples per step, over all ranks")
          .defaults_to("8")
          .at_least(1)
          .at_most(kMaxBatchSamples)
          .instead_of("batch_tokens"),
      Option::integer(
          "batch_tokens",
          "The global batch size in tokens. Each step takes as many whole samples as fit")
          .at_least(1)
          .at_most(1 << 30)
          .instead_of("batch_samples"),
      Option::integer("micro_batch_samples",
                      "Accumulate gradients over micro-batches of at most N samples per rank")
          .keeps_results()
          .at_least(1)
          .instead_of("micro_batch_tokens"),
      Option::integer("micro_batch_tokens",
                      "Accumulate gradients over micro-batches of at most N tokens per rank")
          .keeps_results()
          .at_least(1)
          .instead_of("micro_batch_samples"),
      Option::integer("max_skipped_steps",
                      "A step with a NaN or infinite gradient is skipped. The run fails after more "
                      "than N such steps in a row")
          .keeps_results()
          .defaults_to("10")
          .at_least(0),
      Option::integer("early_stopping_patience",
                      "End the run after N validations in a row that do not improve "
                      "checkpoint.best_metric")
          .keeps_results()
          .at_least(1),
      Option::real("early_stopping_threshold",
                   "For early stopping, only a change of more than this counts as an improvement")
          .keeps_results()
          .defaults_to("0")
          .at_least(0),
      Option::boolean(
          "allow_random_frozen",
          "Allow frozen weights that are random or untrained, for example in a benchmark")
          .keeps_results()
          .defaults_to("false"),
      Option::string("recompute",
                     "Activation checkpointing. selective keeps the outputs of attention and "
                     "matmuls, and full keeps only each unit's inputs")
          .keeps_results()
          .defaults_to("'none'")
          .one_of("none|selective|full"),
      Option::integer("recompute_every", "Recompute only every Nth unit among recompute_units")
          .keeps_results()
          .defaults_to("1")
          .at_least(1),
      Option::string("recompute_units", "Name patterns of the units to recompute")
          .keeps_results()
          .list()
          .defaults_to("['*']"),
  };
}

Declarations optimizer_options() {
  return {
      Option::string("name",
                     "adam and sgd add weight decay to the gradient, and adamw decouples it")
          .defaults_to("'adamw'")
          .one_of("adamw|adam|sgd"),
      Option::real("lr", "The peak learning rate").defaults_to("1e-3").at_least(0),
      Option::real("betas", "Adam's beta1 and beta2")
          .list()
          .defaults_to("[0.9, 0.999]")
          .at_least(0)
          .below(1),
      Option::real("eps", "Added to Adam's denominator").defaults_to("1e-8").above(0),
      Option::real("momentum", "The momentum of sgd").defaults_to("0").at_least(0).below(1),
      Option::real("weight_decay", "The weight decay, as in torch.optim")
          .defaults_to("0")
          .at_least(0),
      Option::string("no_decay", "Name patterns of the parameters that get no weight decay")
          .list()
          .defaults_to("[]"),
      Option::real(
          "lr_scale",
          "Learning rate multipliers, as PATTERN = FACTOR. The longest matching pattern wins")
          .table()
          .defaults_to("{}")
          .at_least(0),
      Option::real("clip_norm", "Clip the global gradient norm to this value. 0 disables clipping")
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
                       "Keep an exponential moving average (EMA) of the weights with this decay. "
                       "The --ema flag selects those weights")
              .above(0)
              .below(1)};
}

Declarations lora_options() {
  return {
      Option::string("targets",
                     "The linear layers that get LoRA adapters: name patterns, module names such "
                     "as q_proj, or all-linear. All other parameters are frozen")
          .list(),
      Option::integer("rank", "The rank of each adapter")
          .defaults_to("8")
          .at_least(1)
          .at_most(1 << 16),
      Option::real("alpha", "The LoRA scale is alpha / rank. Default: rank").above(0),
      Option::real("dropout", "The dropout probability on each adapter's input")
          .defaults_to("0")
          .at_least(0)
          .below(1),
      Option::string("also_train",
                     "Name patterns of layers to train in full, like PEFT's modules_to_save")
          .list()
          .defaults_to("[]"),
  };
}

Declarations schedule_options() {
  return {
      Option::string("kind", "How the learning rate decays after the warm-up")
          .defaults_to("'constant'")
          .one_of("constant|linear|cosine"),
      Option::integer("warmup_steps", "The number of steps of linear warm-up")
          .defaults_to("0")
          .at_least(0)
          .instead_of("warmup_ratio"),
      Option::real("warmup_ratio", "The warm-up as a share of the steps up to end_step, rounded up")
          .at_least(0)
          .at_most(1)
          .instead_of("warmup_steps"),
      Option::real("init_lr",
                   "The learning rate of the first warm-up step. Default: lr / (warmup_steps + 1)")
          .at_least(0),
      Option::real("end_lr", "The final learning rate, reached at end_step")
          .defaults_to("0")
          .at_least(0),
      Option::integer("end_step", "The step at which the decay ends. Default: the last step")
          .at_least(1),
  };
}

Declarations precision_options() {
  return {
      Option::string(
          "compute",
          "The compute dtype. auto is bf16 on a GPU that supports it, and fp32 otherwise")
          .defaults_to("'auto'")
          .one_of("auto|fp32|tf32|bf16|fp16"),
      Option::string("reduce", "The dtype in which gradients are reduced across ranks")
          .defaults_to("'fp32'")
          .one_of("fp32|bf16|fp16"),
      Option::string("master",
                     "The dtype of the master weights, their gradients and the optimizer state. "
                     "bf16 needs compute = bf16")
          .defaults_to("'fp32'")
          .one_of("fp32|bf16"),
      Option::real("loss_scale", "The initial loss scale for fp16. It halves on overflow")
          .defaults_to("65536")
          .at_least(1),
      Option::integer("loss_scale_steps",
                      "The fp16 loss scale doubles after N steps without overflow")
          .defaults_to("2000")
          .at_least(1),
      Option::string("fp8", "The FP8 scaling recipe for the linear layers in the model's blocks")
          .defaults_to("'off'")
          .one_of("off|delayed|current|block|mxfp8"),
      Option::string("fp8_format",
                     "hybrid uses E5M2 for gradients and E4M3 for the rest. auto is hybrid for "
                     "delayed and current scaling, and e4m3 otherwise")
          .defaults_to("'auto'")
          .one_of("auto|hybrid|e4m3"),
      Option::integer("fp8_history", "The length of the amax history for delayed scaling, in steps")
          .defaults_to("1024")
          .at_least(1)
          .at_most(1 << 16),
      Option::string("fp8_algorithm",
                     "Which amax in the history sets the scale, for delayed scaling")
          .defaults_to("'max'")
          .one_of("max|most_recent"),
      Option::integer("fp8_margin",
                      "Delayed scaling leaves headroom for values up to 2^margin times the amax")
          .defaults_to("0")
          .at_least(0)
          .at_most(16),
      Option::integer(
          "fp8_layers",
          "The blocks that use FP8, numbered from 1. Default: all that fp4_layers does not list")
          .list()
          .at_least(1),
      Option::string("fp4", "The FP4 recipe for the linear layers in the model's blocks")
          .defaults_to("'off'")
          .one_of("off|nvfp4"),
      Option::integer(
          "fp4_layers",
          "The blocks that use FP4, numbered from 1. Default: all that fp8_layers does not list")
          .list()
          .at_least(1),
      Option::boolean("emulate",
                      "Round to FP8 or FP4, but run the matmuls in fp32. This works on any device")
          .defaults_to("false"),
      Option::integer("statistics_every_steps",
                      "Every N steps, write each matrix's FP8 or FP4 quantisation error to "
                      "logs/precision-RANK.jsonl")
          .keeps_results()
          .at_least(1),
  };
}

Declarations log_options() {
  return {
      Option::integer("every_steps", "Log every N steps, as well as the last step")
          .defaults_to("1")
          .at_least(1),
      Option::boolean("tensorboard",
                      "Use the logger tensorboard. It needs no section, and false overrides one")
          .defaults_to("true"),
      Option::real("finish_seconds", "How long a job that has ended waits for its loggers")
          .defaults_to("30")
          .at_least(0)
          .at_most(1e6),
      Option::boolean("events", "Write each rank's units and collectives to logs/events-RANK.jsonl")
          .defaults_to("false"),
  };
}

Declarations profile_options() {
  return {
      Option::integer("first_step", "The first step to profile, numbered from 1").at_least(1),
      Option::integer("steps", "The number of steps to profile")
          .defaults_to("3")
          .at_least(1)
          .at_most(1000),
      Option::integer("ranks", "The ranks to profile").list().defaults_to("[0]").at_least(0),
      Option::string("output",
                     "chrome writes logs/trace-RANK.json, and nvtx marks ranges for Nsight")
          .defaults_to("'chrome'")
          .one_of("chrome|nvtx"),
  };
}

Declarations checkpoint_options() {
  return {
      Option::boolean("enabled", "If false, no checkpoint is saved, not even after the last step")
          .defaults_to("true"),
      Option::integer("every_steps", "Save every N steps, as well as after the last step")
          .at_least(1),
      Option::real(
          "every_seconds",
          "Save when this many seconds have passed since the last save. 0 disables timed saves")
          .defaults_to("1800")
          .at_least(0),
      Option::integer(
          "keep_timed",
          "Keep only the newest N timed checkpoints. Default: 2, or all if you set every_seconds")
          .at_least(1),
      Option::boolean("at_start", "Also save step 0").defaults_to("false"),
      Option::path("dir",
                   "The folder or s3:// URL for the step-N checkpoints. All nodes must share it. "
                   "Default: checkpoints/ in run.dir"),
      Option::integer("keep", "Keep only the newest N checkpoints. Default: all").at_least(1),
      Option::integer("keep_best",
                      "Save at each validation, and keep the N best checkpoints in addition to the "
                      "newest. Default: 1 if you set best_metric or early stopping")
          .at_least(1),
      Option::string("best_metric",
                     "The validation metric that decides which checkpoint is best, such as "
                     "accuracy. Default: loss"),
      Option::string("best_mode", "Whether the lowest or the highest best_metric is best")
          .defaults_to("'auto'")
          .one_of("auto|min|max"),
      Option::path("resume",
                   "auto: resume from the newest intact checkpoint. never: stop with an error if "
                   "run.dir already holds a run. A path: resume from that checkpoint")
          .defaults_to("'auto'")
          .one_of("auto|never"),
      Option::string(
          "allow_changes",
          "Patterns of the config keys that may differ from the checkpoint's when resuming")
          .list()
          .defaults_to("[]"),
      Option::boolean("weights_only",
                      "Save no optimizer state, except when the run is stopped early. A run cannot "
                      "resume from a weights-only checkpoint")
          .defaults_to("false"),
      Option::boolean("async", "Write checkpoints in the background while training continues")
          .defaults_to("true"),
      Option::integer("staging_mib",
                      "The CPU memory per rank for staging an async save. Training waits while any "
                      "state beyond this is written")
          .defaults_to("8192")
          .at_least(0)
          .at_most(1 << 30),
      Option::real("timeout_seconds", "How long a rank waits for the others to write their files")
          .defaults_to("3600")
          .above(0)
          .at_most(1e6),
      Option::boolean("export",
                      "After the last step, export the weights in the model's published format to "
                      "export/ in run.dir")
          .defaults_to("false"),
      Option::string("export_dtype", "The dtype of the exported weights")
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
      {"mix", mix_options()},
      {"validation", validation_options()},
      {"remote", remote_options()},
      {"train", train_options()},
      {"optimizer", optimizer_options()},
      {"schedule", schedule_options()},
      {"ema", ema_options()},
      {"lora", lora_options()},
      {"precision", precision_options()},
      {"strategy",
       {Option::string("plugin", "The path of the strategy's .so. Default: the table's name")}},
      {"checkpoint", checkpoint_options()},
      {"log", log_options()},
      {"logger", logger_options()},
      {"profile", profile_options()},
      {"sample", sample_options()},
  };
  return sections;
}

bool yields_to_plugins(std::string_view key) {
  return key == "adapter_from" || key == "at_start";
}

const Declarations& host_options(std::string_view section) {
  return std::ranges::find(host_options(), section,
                           [](const auto& s) { return std::string_view(s.first); })
      ->second;
}

}  // namespace runtime
