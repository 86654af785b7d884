// A logger that writes one metric to a CSV file. <runtime/logger.hpp> lists what else a logger can
// get.
#include <fstream>

#include <runtime/logger.hpp>

namespace {

class CsvLogger {
 public:
  static constexpr const char* name = "@NAME@";
  static constexpr const char* summary = "Writes one metric to a CSV file in run.dir";

  // config.toml and checkpoints record these, so take any secret from the environment instead.
  static std::vector<rt::Option> options() {
    return {
        rt::Option::string("metric", "The key of metrics.jsonl to write").defaults_to("'loss'")};
  }

  CsvLogger(const rt::Options& options, const rt::Run& run)
      : metric_(options.get<std::string>("metric")), path_(run.folder / "@NAME@.csv") {
    if (!run.task.empty()) return;  // `runtime sample` has only images.
    // Training repeats the steps after the checkpoint that it resumes from, so their lines go.
    std::string kept = "step,value\n", line;
    std::ifstream earlier(path_);
    std::getline(earlier, line);
    while (std::getline(earlier, line) && std::stoll(line) <= run.step) kept += line + '\n';
    file_.open(path_);
    write(kept);
  }

  // This runs on the logger's own thread, so it may take its time.
  void metrics(int64_t step, std::span<const rt_named_value> values) {
    for (const auto& [key, value] : values) {
      if (key == metric_) write(rt::text(step, ',', value, '\n'));
    }
  }

 private:
  void write(const std::string& text) {
    if (!(file_ << text << std::flush)) rt::fail(path_.string(), " cannot be written");
  }

  std::string metric_;
  rt::Run::Path path_;
  std::ofstream file_;
};

}  // namespace

RT_LOGGER_PLUGIN(CsvLogger)
