#include "base/file.h"

#include <cerrno>

#include "base/storage_error.h"
#include "formats/safetensors.h"
#include "unit.h"

namespace runtime {
namespace {

// Reading this file's first bytes fails with EIO, as a read from a failing disk does.
constexpr const char* kFailingFile = "/proc/self/mem";

TEST_CASE("a failed read is transient, and a missing file is bad input") {
  CHECK_THROWS_AS(index_safetensors(kFailingFile), TransientError);
  try {
    index_safetensors("missing.safetensors");
    FAIL("a missing file was accepted");
  } catch (const Error& error) {
    CHECK_FALSE(current_error_is_transient());
    CHECK(error.exit_status() == RT_BAD_INPUT);
    CHECK(std::string(error.what()) ==
          "missing.safetensors: cannot read it: No such file or directory");
  }
}

}  // namespace
}  // namespace runtime
