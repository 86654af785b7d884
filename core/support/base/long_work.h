// Tells the watchdog about long work that advances, such as building an index. The other ranks then
// wait for this one without a timeout.
#pragma once

#include <string>

namespace runtime {

// Any thread may call these. The second returns the latest note once, and then "".
void note_long_work(std::string description);
std::string take_long_work();

}  // namespace runtime
