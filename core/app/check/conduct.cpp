// Tests how a plugin treats handles, failures and extreme settings.
#include <cmath>

#include "bindings/probes.h"
#include "check/trial.h"

namespace runtime {
namespace {

constexpr int64_t kInjectedFailures = 40;

using HandleCounts = std::map<HandleKind, int64_t>;

HandleCounts count_handles() {
  HandleCounts counts;
  for (const HandleKind kind : kOwnedKinds) counts[kind] = live_handles(kind);
  return counts;
}

void expect_no_more_than(const HandleCounts& before, const std::string& when) {
  for (const auto& [kind, count] : before) {
    if (const int64_t more = live_handles(kind) - count; more > 0)
      fail("{} {} handle{} leaked {}; abi.h says which results are owned", more, to_string(kind),
           more > 1 ? "s" : "", when);
  }
}

// Returns the lowest value that the option allows, or two low values if it has no minimum.
std::vector<double> lowest_values(const rt_option& option) {
  if (option.type != RT_OPTION_INT && option.type != RT_OPTION_FLOAT) return {};
  if ((option.flags & (RT_OPTION_TABLE | RT_OPTION_ABOVE)) != 0) return {};
  return (option.flags & RT_OPTION_AT_LEAST) != 0 ? std::vector{option.minimum}
                                                  : std::vector{0.0, -1.0};
}

}  // namespace

std::string check_ranges(const Subject& subject, const World& world) {
  int tried = 0;
  for (const rt_option& option : subject.plugin.options()) {
    for (const double value : lowest_values(option)) {
      const std::string setting = fmt::format("{}.{}={}", subject.section, option.name, value);
      ++tried;
      try {
        Trial(with(subject.config, {setting}), world).step();
      } catch (const Error& error) {
        if (error.exit_status() == RT_FAILED)
          fail("with {}: {}. Narrow the option's range, or refuse the value", setting,
               error.what());
      }
    }
  }
  return fmt::format("{} lowest values work or are refused", tried);
}

std::string check_handles(const Subject& subject, const World& world) {
  const HandleCounts at_first = count_handles();
  {
    Trial trial(subject.config, world);
    trial.step();
    const HandleCounts after_one = count_handles();
    trial.step();
    expect_no_more_than(after_one, "in one step");
  }
  expect_no_more_than(at_first, "from create to destroy");
  return "none leaks";
}

std::string check_errors(const Subject& subject, const World& world) {
  int64_t calls = 0, failing = -1;
  const char* failed = nullptr;
  probes.before_host_call = [&](const char* name) {
    const std::optional<CallSite> caller = PluginCall::current();
    if (!caller || caller->plugin != subject.plugin.name() || calls++ != failing) return;
    failed = name;
    fail("an injected failure");
  };
  // Count the calls on a second run, since the first also looks operators up.
  for (int run = 0; run < 2; ++run) {
    calls = 0;
    Trial(subject.config, world).step();
  }
  const int64_t total = calls, injected = std::min(total, kInjectedFailures);
  for (int64_t i = 0; i < injected; ++i) {
    HandleCounts before = count_handles();
    before.erase(HandleKind::kWork);  // After a failure, waiting for a collective could hang.
    calls = 0;
    failing = i * total / injected;
    failed = nullptr;
    try {
      Trial(subject.config, world).step();
    } catch (const Error& error) {
      if (failed == nullptr) throw;
      expect_no_more_than(before, fmt::format("when {} failed ({})", failed, error.what()));
      continue;
    }
    if (failed != nullptr) fail("it ignored the error when {} failed; return the error", failed);
  }
  return fmt::format("{} of its {} calls to the host were made to fail", injected, total);
}

}  // namespace runtime
