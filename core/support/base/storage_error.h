// Shared storage fails now and then for a few seconds, which must not cost a run.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <string>

#include "base/error.h"

namespace runtime {

// The pause before each further attempt.
inline constexpr std::array kRetryPauses{std::chrono::milliseconds(200),
                                         std::chrono::milliseconds(2000),
                                         std::chrono::milliseconds(8000)};

// The same operation may succeed if it is tried again.
class TransientError : public Error {
 public:
  explicit TransientError(const std::string& message, int system_code = 0)
      : Error(RT_FAILED, message, system_code) {}
};

// For a value of errno.
bool is_transient(int code);

// Whether the exception being handled is a TransientError, or a system error with such a code.
bool current_error_is_transient();

// Runs `work` again after each of those, until the pauses are used up. It must be safe to repeat.
void with_retries(const std::function<void()>& work);

}  // namespace runtime
