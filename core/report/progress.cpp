#include "report/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <indicators/progress_bar.hpp>

namespace runtime {
namespace {

constexpr double kFade = 0.95;
constexpr auto kRedrawInterval = std::chrono::milliseconds(100);

std::string format_duration(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

int terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

namespace option = indicators::option;

Progress::Progress(int64_t total_steps)
    : total_steps_(total_steps),
      bar_(std::make_unique<indicators::ProgressBar>(
          option::MaxProgress(static_cast<size_t>(total_steps)), option::Stream(std::cerr))) {}

Progress::~Progress() = default;

void Progress::show(const StepMetrics& metrics) {
  steps_ = steps_ * kFade + 1;
  seconds_ = seconds_ * kFade + metrics.seconds;
  tokens_ = tokens_ * kFade + static_cast<double>(metrics.tokens);
  const auto now = std::chrono::steady_clock::now();
  if (now - drawn_ < kRedrawInterval && metrics.step < total_steps_) return;
  drawn_ = now;

  const auto steps_left = static_cast<double>(total_steps_ - metrics.step);
  const std::string text = fmt::format("{}/{}  loss {:.4f}  {:.0f} tokens/s  {} left", metrics.step,
                                       total_steps_, metrics.loss, tokens_ / seconds_,
                                       format_duration(steps_left * seconds_ / steps_));
  // A line that wraps cannot be redrawn.
  const int room = terminal_columns() - static_cast<int>(text.size()) - 8;
  bar_->set_option(option::BarWidth(static_cast<size_t>(std::clamp(room / 8 * 8, 1, 40))));
  bar_->set_option(option::PostfixText(text));
  std::cerr << "\r\033[K";
  bar_->set_progress(metrics.step);
}

}  // namespace runtime
