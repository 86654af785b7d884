// Shared storage fails occasionally for a few seconds, which must not end a run.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <string>

#include "base/error.h"

namespace runtime {

// These are the delays before each retry.
inline constexpr std::array kRetryPauses{std::chrono::milliseconds(200),
                                         std::chrono::milliseconds(2000),
                                         std::chrono::milliseconds(8000)};

// Reports a failure of an operation that may succeed on a retry.
class TransientError : public Error {
 public:
  explicit TransientError(const std::string& message, int system_code = 0)
      : Error(RT_FAILED, message, system_code) {}
};

// Returns whether the errno value `code` may go away on a retry.
bool is_transient(int code);

// Returns whether the exception being handled is a TransientError, or a system error with such a
// code.
bool current_error_is_transient();

// Runs `work`, and retries it after a transient error, once for each of kRetryPauses. `work` must
// be safe to repeat.
void with_retries(const std::function<void()>& work);

}  // namespace runtime
