#include "history.h"

#include "rules.h"

namespace runtime::sim {

std::string Access::describe() const {
  return fmt::format("`{}` on {} {} bytes {} to {}", user, stream_name(tick.stream),
                     writes ? "writes" : "reads", begin, end);
}

void History::add(const Access& access, const std::function<std::string()>& describe_buffer) {
  for (const Access& earlier : accesses_) {
    const bool conflicts = (earlier.writes || access.writes) && earlier.begin < access.end &&
                           access.begin < earlier.end && earlier.tick.stream != access.tick.stream;
    if (!conflicts || clock_of(access.tick.stream).covers(earlier.tick)) continue;
    violate(Rule::kMissingEvent,
            "{} of {}, and no event orders that after this: {}. Make the later stream wait for an "
            "event of the earlier one, or wait for the collective or the copy",
            access.describe(), describe_buffer(), earlier.describe());
  }
  // Whatever would race with these now races with `access` too.
  std::erase_if(accesses_, [&](const Access& earlier) {
    return access.begin <= earlier.begin && earlier.end <= access.end &&
           (access.writes || (!earlier.writes && earlier.tick.stream == access.tick.stream));
  });
  accesses_.push_back(access);
}

}  // namespace runtime::sim
