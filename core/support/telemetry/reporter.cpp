#include "telemetry/reporter.h"

#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "base/deferred_failure.h"
#include "base/storage_error.h"
#include "base/text.h"
#include "telemetry/log.h"

namespace runtime {
namespace {

nlohmann::ordered_json line_of(const StepMetrics& metrics) {
  nlohmann::ordered_json line{{"step", metrics.step},
                              {"loss", metrics.loss},
                              {"grad_norm", metrics.grad_norm},
                              {"lr", metrics.lr},
                              {"samples", metrics.samples},
                              {"tokens", metrics.tokens},
                              {"step_seconds", metrics.seconds},
                              {"data_seconds", metrics.data_seconds},
                              {"tokens_per_second", metrics.tokens_per_second()},
                              {"tflops", metrics.flops / metrics.seconds / 1e12},
                              {"peak_memory_bytes", metrics.peak_memory_bytes},
                              {"peak_tensor_bytes", metrics.peak_tensor_bytes}};
  if (metrics.peak_reserved_bytes > 0) {
    line["peak_reserved_bytes"] = metrics.peak_reserved_bytes;
    line["allocator_retries"] = metrics.allocator_retries;
  }
  if (metrics.mfu) line["mfu"] = *metrics.mfu;
  if (metrics.skipped_samples > 0) line["skipped_samples"] = metrics.skipped_samples;
  if (metrics.save_seconds > 0) line["save_seconds"] = metrics.save_seconds;
  if (metrics.loss_scale) line["loss_scale"] = *metrics.loss_scale;
  for (const auto& [name, value] : metrics.named) line[name] = value;
  for (const auto& [name, count] : metrics.counts) line[name] = count;
  return line;
}

nlohmann::ordered_json line_of(const ValidationMetrics& metrics) {
  nlohmann::ordered_json line{{"step", metrics.step}, {"val_loss", metrics.loss}};
  if (metrics.perplexity) line["val_perplexity"] = *metrics.perplexity;
  line["val_samples"] = metrics.samples;
  line["val_tokens"] = metrics.tokens;
  for (const auto& [name, value] : metrics.named) line["val_" + name] = value;
  return line;
}

}  // namespace

std::string to_json(const ValidationMetrics& metrics) {
  return line_of(metrics).dump();
}

void log_validation(const ValidationMetrics& metrics) {
  constexpr std::string_view kModels = "model/";
  std::string more =
      metrics.perplexity ? fmt::format("  perplexity {:.2f}", *metrics.perplexity) : "";
  for (const auto& [name, value] : metrics.named) {
    // A name with a further slash is a detail, such as one layer's or one target's.
    if (name.starts_with(kModels) && name.rfind('/') + 1 == kModels.size())
      more += fmt::format("  {} {:.4f}", name.substr(kModels.size()), value);
  }
  spdlog::info("step {}  validation loss {:.4f}{}  over {} samples", metrics.step, metrics.loss,
               more, metrics.samples);
}

void sync_reports(const fs::path& run_folder) {
  OutputFile(metrics_file(run_folder), /*append=*/true).sync();
}

Reporter::Reporter(const Options& options)
    : path_(metrics_file(options.run_folder)),
      total_steps_(options.total_steps),
      every_steps_(options.every_steps),
      pass_on_(options.pass_on) {
  file_.emplace(path_, /*append=*/true);
  whole_bytes_ = fs::exists(path_) ? fs::file_size(path_) : 0;
  if (console_is_terminal()) progress_.emplace(total_steps_);
}

void Reporter::append(const std::string& text) {
  std::optional<OutputFile> file = std::exchange(file_, std::nullopt);
  if (!file) {
    fs::resize_file(path_, whole_bytes_);  // a failed write may have left part of a line
    file.emplace(path_, /*append=*/true);
  }
  file->write(text);
  file->flush();
  whole_bytes_ += text.size();
  file_ = std::move(file);
}

void Reporter::write_line(const nlohmann::ordered_json& line) {
  with_retries([&] { append(line.dump() + '\n'); });  // NaN and infinity are written as null
  NamedValues values;
  for (const auto& [name, value] : line.items()) {
    if (name != "step") values.emplace_back(name, value.get<double>());
  }
  pass_on_(line["step"].get<int64_t>(), values);
}

void Reporter::report(const StepMetrics& metrics) {
  if (progress_) progress_->show(metrics);
  if (metrics.step % every_steps_ != 0 && metrics.step != total_steps_) return;
  attempt_or_defer([&] { write_line(line_of(metrics)); });
  // While a progress bar is shown, these lines go only to the log file.
  spdlog::log(progress_ ? spdlog::level::debug : spdlog::level::info,
              "step {}/{}  loss {:.4f}  grad norm {:.3f}  lr {:.2e}  {:.0f} tokens/s{}  memory {}",
              metrics.step, total_steps_, metrics.loss, metrics.grad_norm, metrics.lr,
              metrics.tokens_per_second(),
              metrics.mfu ? fmt::format("  MFU {:.1f}%", 100 * *metrics.mfu) : "",
              format_bytes(metrics.peak_memory_bytes));
}

void Reporter::report(const ValidationMetrics& metrics) {
  attempt_or_defer([&] { write_line(line_of(metrics)); });
  log_validation(metrics);
}

}  // namespace runtime
