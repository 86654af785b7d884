find_package(CLI11 2.5 REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy 1.2 REQUIRED)
find_package(indicators REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)
find_package(tomlplusplus REQUIRED)
# These two come without a CMake package, and are used as headers alone.
find_path(BOOST_INCLUDE_DIR boost/dll/shared_library.hpp REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# These see little or nothing of LibTorch, and compile faster without its precompiled headers.
set(plain_sources
  abi/call.cpp abi/crash.cpp abi/handle.cpp abi/host_table.cpp abi/plugin.cpp
  base/checksum.cpp base/cores.cpp base/error.cpp base/file.cpp base/folder_lock.cpp
  base/deferred_failure.cpp base/escape.cpp base/storage_error.cpp
  base/paths.cpp base/random.cpp base/signals.cpp base/text.cpp
  checkpoint/folders.cpp checkpoint/manifest.cpp checkpoint/pickle.cpp
  cli/launcher.cpp cli/listing.cpp cli/placement.cpp cli/supervisor.cpp cli/tasks.cpp
  comm/board.cpp comm/hub.cpp comm/journal.cpp comm/mesh.cpp comm/socket.cpp comm/watch.cpp
  config/document.cpp config/experiment.cpp config/host_options.cpp config/section.cpp
  config/value.cpp
  data/dataset.cpp data/order.cpp data/planner.cpp
  device/cpu_allocator.cpp device/dtype.cpp device/peak.cpp
  model/blueprint.cpp model/box.cpp model/lora.cpp model/model.cpp
  report/events.cpp report/log.cpp report/progress.cpp report/reporter.cpp
  step/recompute.cpp train/run_folder.cpp train/schedule.cpp
  verify/event_logs.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cpp)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cpp)
list(FILTER sources EXCLUDE REGEX "^(cli/main.cpp|hub/)")
if(LibTorch_HAS_CUDA)
  list(REMOVE_ITEM sources device/no_cuda.cpp)
else()
  list(REMOVE_ITEM sources comm/nccl.cpp device/cuda.cpp device/cudnn.cpp)
endif()

# A target of its own, since nvcc takes few of the C++ compiler's flags.
add_library(cuda_kernels OBJECT kernels/cuda/launch.cpp)
target_include_directories(cuda_kernels PRIVATE . ../sdk/include)
target_include_directories(cuda_kernels SYSTEM PRIVATE
  $<TARGET_PROPERTY:LibTorch::LibTorch,INTERFACE_INCLUDE_DIRECTORIES>)
if(LibTorch_HAS_CUDA)
  set_source_files_properties(kernels/cuda/launch.cpp PROPERTIES LANGUAGE CUDA)
  target_compile_options(cuda_kernels PRIVATE
    -std=c++20 --expt-relaxed-constexpr -Xptxas=--warn-on-spills
    $<$<BOOL:${RUNTIME_WERROR}>:--Werror=all-warnings>)
else()
  target_compile_options(cuda_kernels PRIVATE -O1)  # only tests run this build of them
endif()

add_library(runtime_core STATIC ${sources} $<TARGET_OBJECTS:cuda_kernels>)
target_include_directories(runtime_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(runtime_core SYSTEM PUBLIC ${BOOST_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_compile_definitions(runtime_core PUBLIC BOOST_DLL_USE_STD_FS XXH_INLINE_ALL
  RUNTIME_VERSION="${PROJECT_VERSION}")
target_link_libraries(runtime_core PUBLIC runtime::sdk fmt::fmt hwy::hwy spdlog::spdlog
  indicators::indicators nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus
  LibTorch::LibTorch Threads::Threads ${CMAKE_DL_LIBS})
target_precompile_headers(runtime_core PRIVATE precompiled.h)
set_source_files_properties(${plain_sources} ${kernel_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

# AVX-512, AVX2, NEON and each baseline. The kernels keep vectors in arrays, which SVE forbids.
set_source_files_properties(${kernel_sources} PROPERTIES COMPILE_DEFINITIONS
  "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON_WITHOUT_AES|HWY_EMU128|HWY_SCALAR)")
# The other sources only steer LibTorch's kernels, so build time matters more there than speed.
set_source_files_properties(${kernel_sources} base/checksum.cpp base/random.cpp
  PROPERTIES COMPILE_OPTIONS
  $<$<CONFIG:Release>:-O3>)
target_compile_options(runtime_core PUBLIC $<$<CONFIG:Release>:-O1>)

if(LibTorch_HAS_CUDA)
  find_package(CudnnFrontend REQUIRED)
  target_link_libraries(runtime_core PUBLIC ${CUDNN_LIBRARY})
  # LibTorch has its own copy of these headers' code, of another version.
  set_source_files_properties(device/cudnn.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
    COMPILE_OPTIONS "-fvisibility=hidden;-isystem${CUDNN_FRONTEND_DIR};-isystem${CUDNN_INCLUDE_DIR}"
    COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB)
endif()

# Stand-ins for Gloo's headers; see comm/gloo_declarations.h.
foreach(header algorithm.h common/error.h context.h rendezvous/store.h transport/device.h)
  file(CONFIGURE OUTPUT gloo_headers/gloo/${header}
    CONTENT "#include \"comm/gloo_declarations.h\"\n")
endforeach()
set_source_files_properties(comm/gloo.cpp PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/gloo_headers)

add_subdirectory(hub)

add_executable(runtime cli/main.cpp)
target_link_libraries(runtime PRIVATE runtime_core CLI11::CLI11)
