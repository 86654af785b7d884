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
  // Returns the errno that caused this error, or 0.
  int system_code() const { return system_code_; }
  // Returns whether a stop signal ended the run. The status is then 128 plus the signal's number.
  bool is_clean_stop() const { return exit_status_ > 128; }

 private:
  int exit_status_, system_code_;
};

// Reports a corrupt file. If the file belongs to a checkpoint, an earlier checkpoint may be used.
class Damaged : public Error {
 public:
  explicit Damaged(const std::string& message) : Error(RT_BAD_INPUT, message) {}
};

template <typename... Arguments>
[[noreturn]] void refuse_damaged(fmt::format_string<Arguments...> format,
                                 Arguments&&... arguments) {
  throw Damaged(fmt::format(format, std::forward<Arguments>(arguments)...));
}

// Throws an error with exit status 2, for a mistake in the user's config or data.
template <typename... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Error(RT_BAD_INPUT, fmt::format(format, std::forward<Arguments>(arguments)...));
}

// Throws an error with exit status 1, for any other failure.
template <typename... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Error(RT_FAILED, fmt::format(format, std::forward<Arguments>(arguments)...));
}

// Converts the exception being handled, whatever its type, to an Error.
Error current_error();

}  // namespace runtime
