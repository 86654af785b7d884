#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <runtime/abi.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace runtime {

constexpr const char* kMemoryAdvice =
    "To need less: lower train.micro_batch_samples or train.micro_batch_tokens, set "
    "train.recompute=full, shard the state over more ranks, or for main memory lower "
    "checkpoint.staging_mib";

class Error : public std::runtime_error {
 public:
  Error(int exit_status, const std::string& message, int system_code = 0)
      : std::runtime_error(message), exit_status_(exit_status), system_code_(system_code) {}
  int exit_status() const { return exit_status_; }
  // Returns the errno that caused it, or 0.
  int system_code() const { return system_code_; }
  // On a signal, whose number the status has on top of 128.
  bool is_clean_stop() const { return exit_status_ > 128; }

 private:
  int exit_status_, system_code_;
};

// A file was read, and is not as it was written. For a checkpoint, an earlier one may then serve.
class Damaged : public Error {
 public:
  explicit Damaged(const std::string& message) : Error(RT_BAD_INPUT, message) {}
};

template <typename... Arguments>
[[noreturn]] void refuse_damaged(fmt::format_string<Arguments...> format,
                                 Arguments&&... arguments) {
  throw Damaged(fmt::format(format, std::forward<Arguments>(arguments)...));
}

// The user's config or data is at fault: exit status 2.
template <typename... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Error(RT_BAD_INPUT, fmt::format(format, std::forward<Arguments>(arguments)...));
}

// Anything else: exit status 1.
template <typename... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Error(RT_FAILED, fmt::format(format, std::forward<Arguments>(arguments)...));
}

// The exception being handled, whatever its type.
Error current_error();

}  // namespace runtime
