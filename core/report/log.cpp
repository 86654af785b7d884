#include "report/log.h"

#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

namespace runtime {

void log_to_console() {
  const auto console = std::make_shared<spdlog::sinks::stderr_color_sink_mt>();
  // On a terminal, a line first wipes the progress bar.
  console->set_pattern(std::string(console_is_terminal() ? "\r\033[K" : "") + "%T %^%l%$: %v");
  console->set_level(spdlog::level::info);
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("runtime", console));
  spdlog::set_level(spdlog::level::debug);
  spdlog::flush_on(spdlog::level::debug);
}

void log_as_rank(int rank) {
  if (rank != 0) spdlog::default_logger()->sinks().front()->set_level(spdlog::level::err);
}

void warn_from_any_rank(const std::string& message) {
  spdlog::warn("{}", message);
  const spdlog::sink_ptr& console = spdlog::default_logger()->sinks().front();
  if (!console->should_log(spdlog::level::warn)) console->log({"", spdlog::level::warn, message});
}

void log_to_file(const fs::path& file) {
  const auto sink = std::make_shared<spdlog::sinks::basic_file_sink_mt>(file.string());
  sink->set_pattern("%Y-%m-%d %T.%e %l: %v");
  spdlog::default_logger()->sinks().push_back(sink);
}

bool console_is_terminal() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string(terminal) != "dumb");
}

}  // namespace runtime
