#include "telemetry/log.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/dist_sink.h>
#include <spdlog/sinks/ringbuffer_sink.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include "base/escape.h"

namespace runtime {
namespace {

constexpr size_t kMaxEarlyLines = 1000;

// Escapes control characters, since messages quote users' names and data.
class PrintableMessage : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& message, const std::tm& /*time*/,
              spdlog::memory_buf_t& line) override {
    line.append(printable({message.payload.data(), message.payload.size()}));
  }
  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<PrintableMessage>();
  }
};

void set_line_start(spdlog::sinks::sink& sink, const std::string& pattern) {
  auto formatter = std::make_unique<spdlog::pattern_formatter>();
  formatter->add_flag<PrintableMessage>('*').set_pattern(pattern + "%*");
  sink.set_formatter(std::move(formatter));
}

// This buffers the lines that are logged before the run has a folder.
const auto early_lines = std::make_shared<spdlog::sinks::ringbuffer_sink_mt>(kMaxEarlyLines);
// This forwards to `early_lines` at first, and later to the file. Other threads may be logging when
// it switches.
const auto file_sink = std::make_shared<spdlog::sinks::dist_sink_mt>();

std::atomic<bool> is_first_local_rank = true;

void log_and_show(spdlog::level::level_enum level, const std::string& message) {
  spdlog::log(level, "{}", message);
  const spdlog::sink_ptr& console = spdlog::default_logger()->sinks().front();
  if (!console->should_log(level)) console->log({"", level, message});
}

}  // namespace

void log_to_console() {
  const auto console = std::make_shared<spdlog::sinks::stderr_color_sink_mt>();
  // On a terminal, a line first wipes the progress bar.
  set_line_start(*console, std::string(console_is_terminal() ? "\r\033[K" : "") + "%T %^%l%$: ");
  console->set_level(spdlog::level::info);
  file_sink->add_sink(early_lines);
  spdlog::set_default_logger(
      std::make_shared<spdlog::logger>("runtime", spdlog::sinks_init_list{console, file_sink}));
  spdlog::set_level(spdlog::level::debug);
  spdlog::flush_on(spdlog::level::debug);
}

void log_as_rank(int rank, int local_rank) {
  is_first_local_rank = local_rank == 0;
  if (rank != 0) spdlog::default_logger()->sinks().front()->set_level(spdlog::level::err);
}

bool is_first_on_node() {
  return is_first_local_rank;
}

void log_on_each_node(const std::string& message) {
  is_first_on_node() && spdlog::should_log(spdlog::level::info)
      ? log_and_show(spdlog::level::info, message)
      : spdlog::debug("{}", message);
}

void warn_from_any_rank(const std::string& message) {
  log_and_show(spdlog::level::warn, message);
}

void log_to_file(const fs::path& file) {
  const auto sink = std::make_shared<spdlog::sinks::basic_file_sink_mt>(file.string());
  set_line_start(*sink, "%Y-%m-%d %T.%e %l: ");
  for (const auto& line : early_lines->last_raw()) sink->log(line);
  file_sink->set_sinks({sink});
}

bool console_is_terminal() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string(terminal) != "dumb");
}

}  // namespace runtime
