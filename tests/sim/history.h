// Who has used a buffer, as far as a later use could still race with them.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "streams.h"

namespace runtime::sim {

struct Use {
  std::string_view user;  // an operator or a kernel, whose name lasts as long as the process
  Tick tick;
  bool writes;
};

struct Access : Use {
  int64_t begin, end;  // bytes within the buffer

  // Such as "`add_.Tensor` on side stream 1 writes bytes 0 to 64".
  std::string describe() const;
};

class History {
 public:
  // It is a violation if no event orders `access` after an earlier one that it conflicts with.
  void add(const Access& access, const std::function<std::string()>& describe_buffer);
  // Oldest first.
  std::span<const Access> accesses() const { return accesses_; }

 private:
  std::vector<Access> accesses_;
};

}  // namespace runtime::sim
