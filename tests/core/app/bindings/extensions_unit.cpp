#include <runtime/host.hpp>

#include <cerrno>

#include "base/scratch_folder.h"
#include "bindings/host_table.h"
#include "plugin/call.h"
#include "unit.h"

namespace runtime {
namespace {

// Gives the SDK a copy of the host's table, as loading a plugin would.
struct AsPlugin {
  AsPlugin() { rt::detail::host_table = &host; }
  ~AsPlugin() { rt::detail::host_table = nullptr; }

  // A host function that cannot return an error fails the call of the plugin that it is in.
  static void call(const std::function<void()>& body) {
    PluginCall::run({"test", "create"}, [&] { return rt::guard(body); });
  }
  int32_t errno_of_opening(const char* name) const {
    rt_archive* archive = nullptr;
    try {
      rt::check(host.archive_open((folder.path() / name).c_str(), &archive));
    } catch (const rt::Error& error) {
      return error.system_code();
    }
    return -1;
  }

  rt_host host = host_table();
  ScratchFolder folder;
};

TEST_CASE_FIXTURE(AsPlugin, "the host finds an extension by its exact name and revision") {
  const auto* errors = rt::host_extension<rt_errors_extension>("runtime.errors/1");
  REQUIRE(errors != nullptr);
  CHECK(errors->struct_size == sizeof(rt_errors_extension));
  CHECK(host.extension("runtime.errors/1") == static_cast<const void*>(errors));
  for (const std::string name :
       {"runtime.errors/2", "runtime.errors/10", "runtime.errors", "other.errors/1", ""})
    CHECK_MESSAGE(host.extension(name.c_str()) == nullptr, name);
  CHECK_THROWS_WITH(call([&] { CHECK(host.extension(nullptr) == nullptr); }),
                    doctest::Contains("null"));
}

TEST_CASE_FIXTURE(AsPlugin, "the SDK finds no extension in an older host or a shorter table") {
  struct Longer : rt_errors_extension {
    void (*added)();
  };
  CHECK(rt::host_extension<Longer>(RT_ERRORS_EXTENSION) == nullptr);
  host.struct_size = offsetof(rt_host, extension);
  CHECK(rt::host_extension<rt_errors_extension>(RT_ERRORS_EXTENSION) == nullptr);
  CHECK(errno_of_opening("absent.safetensors") == 0);
}

TEST_CASE_FIXTURE(AsPlugin, "an error of the host has an errno only if a system call failed") {
  write_file(folder.path() / "damaged.safetensors", "text");
  CHECK(errno_of_opening("absent.safetensors") == ENOENT);
  CHECK(errno_of_opening("damaged.safetensors/a.safetensors") == ENOTDIR);
  CHECK(errno_of_opening("damaged.safetensors") == 0);
}

TEST_CASE_FIXTURE(AsPlugin, "the errors extension checks its handle") {
  const auto* errors = rt::host_extension<rt_errors_extension>(RT_ERRORS_EXTENSION);
  rt_error* error = host.error_create(RT_FAILED, "from a plugin");
  CHECK_NOTHROW(call([&] { CHECK(errors->system_code(error) == 0); }));
  host.error_destroy(error);
  for (const rt_error* bad : std::initializer_list<rt_error*>{error, nullptr})
    CHECK_THROWS_WITH(call([&] { errors->system_code(bad); }), doctest::Contains("system_code"));
}

}  // namespace
}  // namespace runtime
