# The simulated GPUs; see docs/simulator.md. They take the CUDA slot of a CPU-only LibTorch.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(simulator OBJECT ${sources})
target_link_libraries(simulator PUBLIC runtime_core)
# warp.cpp must undefine _FORTIFY_SOURCE before any header is included.
set_source_files_properties(warp.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The host's spans tell the simulator where a step begins, and which waits are planned.
set(span_constructor _ZN7runtime4SpanC1ESt17basic_string_viewIcSt11char_traitsIcEES4_S4_)
set(span_destructor _ZN7runtime4SpanD1Ev)
target_compile_definitions(simulator PRIVATE
  SPAN_CONSTRUCTOR="${span_constructor}" SPAN_DESTRUCTOR="${span_destructor}")
target_link_options(simulator INTERFACE
  LINKER:--wrap=${span_constructor} LINKER:--wrap=${span_destructor})

add_executable(runtime-sim $<TARGET_OBJECTS:runtime>)
target_link_libraries(runtime-sim PRIVATE simulator)

# These test each rule against a planted fault, and our kernels against their reference implementations.
file(GLOB fault_sources CONFIGURE_DEPENDS faults/*.cpp)
add_executable(simulator_tests ${fault_sources})
target_link_libraries(simulator_tests PRIVATE test_main simulator unoptimized)
set_target_properties(simulator simulator_tests PROPERTIES
  UNITY_BUILD ${RUNTIME_UNITY} UNITY_BUILD_BATCH_SIZE 0)
set_target_properties(simulator_tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
doctest_discover_tests(simulator_tests PROPERTIES TIMEOUT 300)
