include(Layers)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)
# Boost comes without a CMake package here, and only its headers are used.
find_path(BOOST_INCLUDE_DIR boost/dll/shared_library.hpp REQUIRED)

# Every layer may use these.
add_library(core_common INTERFACE)
target_include_directories(core_common SYSTEM INTERFACE ${BOOST_INCLUDE_DIR})
target_compile_definitions(core_common INTERFACE
  BOOST_DLL_USE_STD_FS RUNTIME_VERSION="${PROJECT_VERSION}")
target_link_libraries(core_common INTERFACE runtime::sdk fmt::fmt spdlog::spdlog
  nlohmann_json::nlohmann_json LibTorch::LibTorch Threads::Threads ${CMAKE_DL_LIBS})
# Most sources only steer LibTorch's kernels, so build time matters more there than speed.
target_compile_options(core_common INTERFACE $<$<CONFIG:Release>:-O1>)
set(hot_code $<$<CONFIG:Release>:-O3>)

# The layers, from the bottom up. Each one's CMakeLists.txt names the earlier ones that it uses.
set(support base config remote device kernels formats telemetry hf comm ops)
set(host settings plugin model data checkpoint quantise engine run)
set(app preflight startup tasks bindings launch export doctor verify plan check cli)
foreach(tier support host app)
  foreach(layer ${${tier}})
    add_subdirectory(${tier}/${layer})
  endforeach()
endforeach()
runtime_check_layers(layer_check)

add_executable(runtime main.cpp)
target_link_libraries(runtime PRIVATE core_cli)
add_dependencies(runtime layer_check)

# All layers, for the tests.
add_library(runtime_core INTERFACE)
target_link_libraries(runtime_core INTERFACE core_cli)
