#include "run/loggers.h"

#include <sched.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "plugin/boundary.h"

namespace runtime {
namespace {

constexpr size_t kMaxWaitingCalls = 10'000, kMaxFiles = 64;
constexpr double kFlushSeconds = 0.5, kSecondsAfterFailure = 2;

auto deadline_in(double seconds) {
  return std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
}

// Leaves the texts of the result null.
rt_setting setting_of(const Value& value) {
  if (const auto* flag = value.get_if<bool>())
    return {.number = *flag ? 1.0 : 0.0, .kind = RT_VALUE_BOOL};
  if (const auto* integer = value.get_if<int64_t>())
    return {.number = static_cast<double>(*integer), .kind = RT_VALUE_INT};
  if (const auto* real = value.get_if<double>()) return {.number = *real, .kind = RT_VALUE_FLOAT};
  return {.kind = value.get_if<std::string>() != nullptr ? RT_VALUE_STRING : RT_VALUE_LIST};
}

}  // namespace

class Loggers::Logger {
 public:
  using Call = std::function<rt_error*(void* self)>;

  Logger(PluginSection section, std::string folder, Run run)
      : api(widen(section.plugin->descriptor().logger)),
        section_(std::move(section)),
        folder_(std::move(folder)),
        run_(std::move(run)) {
    for (auto& [key, text] : run_.settings) {
      const Value value = parse_value(text).value_or(Value{text});
      if (const auto* string = value.get_if<std::string>()) text = *string;
      rt_setting& setting = settings_.emplace_back(setting_of(value));
      setting.key = key.c_str();
      setting.text = text.c_str();
    }
  }

  // Runs on the logger's thread, until the logger has finished.
  void serve() {
    // It must not preempt the training thread on waking.
    const sched_param no_priority{};
    sched_setscheduler(0, SCHED_BATCH, &no_priority);
    const rt_run_info info{sizeof(info),
                           folder_.c_str(),
                           run_.id.c_str(),
                           run_.task.empty() ? nullptr : run_.task.c_str(),
                           run_.step,
                           settings_.data(),
                           std::ssize(settings_)};
    try {
      const PluginInstance instance(*section_.plugin, [&](void** self) {
        return api.create(&section_.settings, &info, self);
      });
      while (const std::optional<Queued> next = take()) run(instance, *next);
    } catch (...) {
      spdlog::warn("the run continues without [{}]: {}", name(), current_error().what());
    }
    const std::scoped_lock lock(mutex_);
    has_ended_ = true;
    queue_.clear();
    changed_.notify_all();
  }

  // Returns the call's number, which has_done() takes.
  int64_t push(const char* function, Call call) {
    const std::scoped_lock lock(mutex_);
    if (queue_.size() == kMaxWaitingCalls) {
      queue_.pop_front();
      if (!std::exchange(has_dropped_, true))
        spdlog::warn("[{}] cannot keep up, so it loses its oldest metrics", name());
    }
    if (!has_ended_) queue_.push_back({++pushed_, function, std::move(call)});
    changed_.notify_all();
    return pushed_;
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    changed_.notify_all();
  }

  // Waits until that call is done, or the logger has ended. Returns false at the deadline.
  bool has_done(int64_t number, const auto& deadline) {
    std::unique_lock lock(mutex_);
    return changed_.wait_until(lock, deadline, [&] { return has_ended_ || done_ >= number; });
  }

  const std::string& name() const { return section_.settings.name(); }

  const rt_logger_api api;
  int64_t last_flush = 0;

 private:
  struct Queued {
    int64_t number;
    const char* function;
    Call call;
  };

  std::optional<Queued> take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ || !queue_.empty(); });
    if (queue_.empty()) return std::nullopt;
    Queued next = std::move(queue_.front());
    queue_.pop_front();
    return next;
  }

  void run(const PluginInstance& instance, const Queued& next) {
    try {
      instance.call(next.function, nullptr, next.call);
    } catch (...) {
      ++failures_;
      // A fault that lasts must not flood the log.
      if (std::has_single_bit(failures_) && (failures_ == 1 || failures_ >= 64))
        spdlog::warn("[{}] failed, and the run continues: {}", name(), current_error().what());
    }
    const std::scoped_lock lock(mutex_);
    done_ = next.number;
    changed_.notify_all();
  }

  PluginSection section_;
  std::string folder_;
  Run run_;
  std::vector<rt_setting> settings_;
  uint64_t failures_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Queued> queue_;
  int64_t pushed_ = 0, done_ = 0;
  bool has_dropped_ = false, is_closed_ = false, has_ended_ = false;
};

Loggers::Loggers(const Experiment& experiment, const Run& run)
    : finish_seconds_(experiment.log.finish_seconds) {
  for (const PluginSection* section : experiment.enabled_loggers()) {
    loggers_.push_back(std::make_shared<Logger>(*section, fs::absolute(experiment.run.dir), run));
    std::thread(&Logger::serve, loggers_.back()).detach();
  }
}

Loggers::~Loggers() {
  finish(RT_FAILED, std::min(finish_seconds_, kSecondsAfterFailure));
}

void Loggers::add_metrics(int64_t step, const NamedValues& values) const {
  for (const auto& logger : loggers_) {
    if (logger->api.metrics == nullptr) continue;
    logger->push("metrics", [function = logger->api.metrics, step, values](void* self) {
      std::vector<rt_named_value> named;
      for (const auto& [name, value] : values) named.push_back({name.c_str(), value});
      return function(self, step, named.data(), std::ssize(named));
    });
  }
}

bool Loggers::takes_sample(const fs::path& file) {
  return file.extension() == ".png" || file.extension() == ".txt";
}

void Loggers::add_samples(int64_t step, const std::string& group,
                          const std::vector<fs::path>& files) const {
  std::map<fs::path, std::vector<fs::path>> by_extension;
  for (const fs::path& file : files) by_extension[file.extension()].push_back(file);
  add_files(&rt_logger_api::images, "images", step, group, by_extension[".png"]);
  add_files(&rt_logger_api::texts, "texts", step, group, by_extension[".txt"]);
}

void Loggers::add_files(decltype(rt_logger_api::images) rt_logger_api::* member, const char* kind,
                        int64_t step, const std::string& group, std::vector<fs::path> files) const {
  // An overview such as a grid has no number in its name, and goes first.
  std::ranges::stable_partition(files, [](const fs::path& file) {
    return file.stem().string().find_first_of("0123456789") == std::string::npos;
  });
  if (files.size() > kMaxFiles) {
    spdlog::info("logging only the first {} of {} {}", kMaxFiles, files.size(), kind);
    files.resize(kMaxFiles);
  }
  for (const auto& logger : loggers_) {
    if (logger->api.*member == nullptr || files.empty()) continue;
    logger->push(kind, [function = logger->api.*member, step, group, files](void* self) {
      std::vector<const char*> paths(files.size());
      std::ranges::transform(files, paths.begin(), &fs::path::c_str);
      return function(self, step, group.c_str(), paths.data(), std::ssize(paths));
    });
  }
}

void Loggers::flush() const {
  const auto deadline = deadline_in(kFlushSeconds);
  for (const auto& logger : loggers_) {
    if (logger->api.flush == nullptr) continue;
    // A logger that is still behind the last checkpoint is not waited for.
    const bool keeps_up = logger->has_done(logger->last_flush, deadline_in(0));
    logger->last_flush = logger->push("flush", logger->api.flush);
    if (keeps_up) logger->has_done(logger->last_flush, deadline);
  }
}

void Loggers::finish(int exit_status, double seconds) {
  if (std::exchange(has_finished_, true)) return;
  const auto deadline = deadline_in(seconds);
  for (const auto& logger : loggers_) {
    if (const auto function = logger->api.finish)
      logger->push("finish", [=](void* self) { return function(self, exit_status); });
    logger->close();
  }
  for (const auto& logger : loggers_) {
    if (!logger->has_done(INT64_MAX, deadline))
      spdlog::warn("[{}] has not finished within {} s; see log.finish_seconds", logger->name(),
                   seconds);
  }
}

}  // namespace runtime
