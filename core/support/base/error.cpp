#include "base/error.h"

#include <c10/util/Exception.h>
#include <system_error>

namespace runtime {

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const c10::OutOfMemoryError& error) {
    return {RT_FAILED, fmt::format("{}\n{}", error.what_without_backtrace(), kMemoryAdvice)};
  } catch (const std::bad_alloc&) {
    return {RT_FAILED, fmt::format("out of main memory. {}", kMemoryAdvice)};
  } catch (const c10::Error& error) {
    return {RT_FAILED, error.what_without_backtrace()};
  } catch (const std::system_error& error) {
    return {RT_FAILED, error.what(), error.code().value()};
  } catch (const std::exception& error) {
    return {RT_FAILED, error.what()};
  } catch (...) {
    return {RT_FAILED, "an exception of unknown type"};
  }
}

}  // namespace runtime
