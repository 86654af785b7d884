#include "telemetry/progress.h"

#include <spdlog/spdlog.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <indicators/progress_bar.hpp>

#include "base/text.h"
#include "telemetry/log.h"

namespace runtime {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kDecay = 0.95;
constexpr auto kRedrawInterval = std::chrono::milliseconds(100);
constexpr auto kLogInterval = std::chrono::seconds(10);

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

Bar::Bar(int64_t total)
    : total_(total),
      bar_(std::make_unique<indicators::ProgressBar>(
          option::MaxProgress(static_cast<size_t>(total)), option::Stream(std::cerr))) {}

Bar::~Bar() = default;

bool Bar::is_due(int64_t done) const {
  return Clock::now() - drawn_ >= kRedrawInterval || done >= total_;
}

void Bar::draw(int64_t done, const std::string& text) {
  drawn_ = Clock::now();
  // A line that wraps cannot be redrawn.
  const int room = terminal_columns() - static_cast<int>(text.size()) - 8;
  bar_->set_option(option::BarWidth(static_cast<size_t>(std::clamp(room / 8 * 8, 1, 40))));
  bar_->set_option(option::PostfixText(text));
  std::cerr << "\r\033[K";
  bar_->set_progress(done);
}

void Progress::show(const StepMetrics& metrics) {
  steps_ = steps_ * kDecay + 1;
  seconds_ = seconds_ * kDecay + metrics.seconds;
  tokens_ = tokens_ * kDecay + static_cast<double>(metrics.tokens);
  if (!bar_.is_due(metrics.step)) return;
  const auto steps_left = static_cast<double>(total_steps_ - metrics.step);
  bar_.draw(metrics.step, fmt::format("{}/{}  loss {:.4f}  {:.0f} tokens/s  {} left", metrics.step,
                                      total_steps_, metrics.loss, tokens_ / seconds_,
                                      format_duration(steps_left * seconds_ / steps_)));
}

ByteProgress::ByteProgress(std::string opening, int64_t total_bytes)
    : opening_(std::move(opening)),
      total_bytes_(total_bytes),
      began_(Clock::now()),
      logged_(began_) {
  if (console_is_terminal() && is_first_on_node() && total_bytes > 0) bar_.emplace(total_bytes);
}

void ByteProgress::show(int64_t bytes) {
  const Clock::time_point now = Clock::now();
  // The first piece of a resumed file would count as speed.
  if (!first_bytes_) first_bytes_ = bytes;
  const bool is_due =
      bar_ ? bar_->is_due(bytes) : now - logged_ >= kLogInterval || bytes == total_bytes_;
  if (!is_due || bytes == shown_bytes_) return;
  shown_bytes_ = bytes;
  logged_ = now;
  std::string text = fmt::format("{} of {}", format_bytes(bytes), format_bytes(total_bytes_));
  if (bytes > *first_bytes_ && bytes < total_bytes_) {
    const double rate = static_cast<double>(bytes - *first_bytes_) /
                        std::chrono::duration<double>(now - began_).count();
    text += fmt::format("  {}/s  {} left", format_bytes(static_cast<int64_t>(rate)),
                        format_duration(static_cast<double>(total_bytes_ - bytes) / rate));
  }
  bar_ ? bar_->draw(bytes, text) : log_on_each_node(opening_ + " " + text);
}

CountProgress::CountProgress(std::string command, std::optional<int64_t> total, const char* unit)
    : command_(std::move(command)), total_(total), unit_(unit), began_(Clock::now()) {
  if (console_is_terminal() && is_first_on_node() && total > 0) bar_.emplace(*total);
}

void CountProgress::show(int64_t done) {
  const Clock::time_point now = Clock::now();
  if (done == 0 || (bar_ ? !bar_->is_due(done) : logged_ && now - *logged_ < kLogInterval)) return;
  logged_ = now;
  const double share = static_cast<double>(done) / static_cast<double>(total_.value_or(done));
  std::string text = unit_ == nullptr ? fmt::format("{:.0f}% done", 100 * share)
                     : total_         ? fmt::format("{} of {} {}", done, *total_, unit_)
                                      : fmt::format("{} {}", done, unit_);
  if (share < 1) {
    const double seconds = std::chrono::duration<double>(now - began_).count();
    text += fmt::format("  {} left", format_duration(seconds * (1 / share - 1)));
  }
  bar_ ? bar_->draw(done, text) : spdlog::info("{}: {}", command_, text);
}

}  // namespace runtime
