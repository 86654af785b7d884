find_package(doctest REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
include(doctest)
add_subdirectory(fixtures)
add_subdirectory(fuzz)

add_library(test_main OBJECT main.cpp)
target_link_libraries(test_main PUBLIC doctest::doctest)
# A target links this last, to override the -O1 that comes with the host's libraries.
add_library(unoptimized INTERFACE)
target_compile_options(unoptimized INTERFACE -O0)
if(NOT LibTorch_HAS_CUDA)
  add_subdirectory(sim)
endif()

# The unit tests call the code directly. Their folders mirror those of core/ and plugins/.
file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS core/*_unit.cpp plugins/*_unit.cpp)
set(strategies ${PROJECT_SOURCE_DIR}/plugins/strategies)
add_executable(unit_tests ${unit_sources} abi/offsets.c ${strategies}/pp/schedule.cpp)
target_link_libraries(unit_tests PRIVATE test_main runtime_core unoptimized)
target_include_directories(unit_tests PRIVATE core ${strategies})
target_compile_definitions(unit_tests PRIVATE
  TOY_PLUGIN="$<PATH:RELATIVE_PATH,$<TARGET_FILE:toy>,${CMAKE_CURRENT_BINARY_DIR}>")
set_target_properties(unit_tests PROPERTIES UNITY_BUILD ${RUNTIME_UNITY} UNITY_BUILD_BATCH_SIZE 0)
add_dependencies(unit_tests toy)

add_test(NAME "the layer check catches an upward include and an upward call"
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tools/check_layers_test.sh ${CMAKE_CXX_COMPILER} ${CMAKE_NM})
add_test(NAME "release-check resumes by stage"
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tools/stages_test.sh)

# For `make test-peers`, whose PyTorch is on the same LibTorch.
add_library(gpu_calls MODULE peers/gpu_calls.cpp)
target_link_libraries(gpu_calls PRIVATE runtime_core)
set_target_properties(gpu_calls PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# The C++ and the Python tests both run the program with these.
add_library(disk_faults MODULE harness/disk_faults.c)
target_link_libraries(disk_faults PRIVATE ${CMAKE_DL_LIBS})
# ThreadSanitizer opens files while it holds its own locks, so an instrumented `open` can deadlock.
target_compile_options(disk_faults PRIVATE -fno-sanitize=all)
add_library(fork_server MODULE harness/fork_server.c)
target_link_libraries(fork_server PRIVATE ${CMAKE_DL_LIBS})
add_executable(fork_client harness/fork_client.c)
set_target_properties(disk_faults fork_server fork_client PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_custom_target(test_harness)
add_dependencies(test_harness disk_faults fork_server fork_client decoder)
if(TARGET runtime::tokenizers)
  add_executable(run_tokenizer peers/run_tokenizer.cpp)
  target_link_libraries(run_tokenizer PRIVATE runtime::tokenizers)
  set_target_properties(run_tokenizer PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(test_harness run_tokenizer)
endif()
if(TARGET runtime::video)
  add_executable(read_video peers/read_video.cpp)
  target_link_libraries(read_video PRIVATE runtime::video)
  set_target_properties(read_video PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(test_harness read_video)
endif()

# The program, run as a user would. These see neither the host's code nor LibTorch.
file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS harness/*.cpp
  core/*_tests.cpp plugins/*_tests.cpp sdk/*_tests.cpp docs/*_tests.cpp tools/*_tests.cpp)
if(NOT TARGET runtime-sim)
  list(FILTER cli_sources EXCLUDE REGEX "/simulated[a-z_]*\\.cpp$")
endif()
add_executable(cli_tests ${cli_sources})
target_include_directories(cli_tests PRIVATE .)
target_link_libraries(cli_tests PRIVATE test_main nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_compile_options(cli_tests PRIVATE -O0)
set_source_files_properties(harness/paths.cpp PROPERTIES
  COMPILE_DEFINITIONS "SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";BINARY_DIR=\"${PROJECT_BINARY_DIR}\""
  SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
if(RUNTIME_UNITY)
  set_target_properties(cli_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 25)
else()
  target_precompile_headers(cli_tests PRIVATE <doctest/doctest.h> <nlohmann/json.hpp>)
endif()
add_dependencies(cli_tests runtime plugins test_plugins test_harness)
if(TARGET runtime-sim)
  add_dependencies(cli_tests runtime-sim)
endif()
if(TARGET Parquet::parquet_shared)
  target_link_libraries(cli_tests PRIVATE Parquet::parquet_shared)
  target_compile_definitions(cli_tests PRIVATE WITH_PARQUET)
endif()

set_target_properties(unit_tests cli_tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# The kernel tests use more threads than a small machine has cores, so idle threads must not spin.
doctest_discover_tests(unit_tests
  PROPERTIES TIMEOUT 300 LABELS unit ENVIRONMENT OMP_WAIT_POLICY=passive)
doctest_discover_tests(cli_tests PROPERTIES TIMEOUT 900)
