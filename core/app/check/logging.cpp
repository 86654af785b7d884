// Tests a logger. A run only warns of its errors, so this calls it directly.
#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "check/checks.h"
#include "plugin/boundary.h"

namespace runtime {

std::string check_logging(const Subject& subject, const fs::path& folder) {
  const Experiment experiment = experiment_of(subject.config);
  const Section& options =
      std::ranges::find(experiment.loggers, &subject.plugin, &PluginSection::plugin)->settings;
  const rt_logger_api api = widen(subject.plugin.descriptor().logger);
  const std::string id = unique_id();
  const std::array settings{rt_setting{"optimizer.lr", "0.001", 1e-3, RT_VALUE_FLOAT},
                            rt_setting{"optimizer.name", "adamw", 0, RT_VALUE_STRING}};
  const std::array values{rt_named_value{"loss", 2.5}, rt_named_value{"grad_norm", NAN}};
  // The second launch resumes the first from step 1.
  for (const int64_t resumed : {-1, 1}) {
    const rt_run_info run{sizeof(run), folder.c_str(),  id.c_str(),          nullptr,
                          resumed,     settings.data(), std::ssize(settings)};
    const PluginInstance logger(subject.plugin,
                                [&](void** self) { return api.create(&options, &run, self); });
    const auto call = [&](const char* name, auto function, auto... arguments) {
      if (function != nullptr) logger.call(name, nullptr, function, arguments...);
    };
    for (int64_t step = std::max<int64_t>(resumed, 0) + 1; step <= 2; ++step) {
      call("metrics", api.metrics, step, values.data(), std::ssize(values));
      call("flush", api.flush);
    }
    call("finish", api.finish, 0);
  }
  return "it takes a run with a NaN among its metrics, and that run's resumption";
}

}  // namespace runtime
