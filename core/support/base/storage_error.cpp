#include "base/storage_error.h"

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <thread>

namespace runtime {

bool is_transient(int code) {
  constexpr std::array kCodes{EIO,        ESTALE,    ETIMEDOUT,    EINTR,    EAGAIN,   ENOTCONN,
                              ECONNRESET, EHOSTDOWN, EHOSTUNREACH, ENETDOWN, EREMOTEIO};
  return std::ranges::count(kCodes, code) > 0;
}

bool current_error_is_transient() {
  try {
    throw;
  } catch (const TransientError&) {
    return true;
  } catch (const std::system_error& error) {
    return is_transient(error.code().value());
  } catch (...) {
    return false;
  }
}

void with_retries(const std::function<void()>& work) {
  for (const auto pause : kRetryPauses) {
    try {
      work();
      return;
    } catch (...) {
      if (!current_error_is_transient()) throw;
    }
    std::this_thread::sleep_for(pause);
  }
  work();
}

}  // namespace runtime
