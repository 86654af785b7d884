cmake_minimum_required(VERSION 3.24)
project(runtime VERSION 0.2.0 LANGUAGES C CXX)

option(RUNTIME_TESTS "Build the test suite" ON)
option(RUNTIME_UNITY "Compile each library as one translation unit, which is faster" ON)
option(RUNTIME_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# This build type compiles fastest. It serves checks that only compile and link.
foreach(language C CXX CUDA)
  set(CMAKE_${language}_FLAGS_UNOPTIMIZED -DNDEBUG)
endforeach()
set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/runtime/plugins)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)

# Fields left out of an initialiser are meant to be zero, as the ABI has it.
set(warnings -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${RUNTIME_WERROR}>:-Werror>)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${warnings}>")

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With paths relative to the checkout, every clone finds the objects of the others.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
    CCACHE_COMPILERCHECK=content
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE})
endif()

find_package(LibTorch 2.10 REQUIRED)
if(LibTorch_HAS_CUDA)
  # Turing, Ampere, Ada, Hopper and both Blackwells. Later GPUs compile the last one's PTX.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 89-real 90-real 100-real 120
    CACHE STRING "The GPUs to build kernels for")
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "nvcc")
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)  # the same one as LibTorch's
  enable_language(CUDA)
endif()

add_subdirectory(sdk)
add_subdirectory(core)
add_subdirectory(plugins)
include(Install)
if(RUNTIME_TESTS)
  enable_testing()
  add_subdirectory(tests)

  # The tests build these outside the tree. This only gives clang-tidy and editors their flags.
  file(GLOB outside_sources CONFIGURE_DEPENDS examples/*/*.c examples/*/*.cpp sdk/templates/*.cpp)
  add_library(outside_plugins OBJECT EXCLUDE_FROM_ALL ${outside_sources})
  target_link_libraries(outside_plugins PRIVATE runtime::sdk
    $<TARGET_NAME_IF_EXISTS:runtime::records> $<TARGET_NAME_IF_EXISTS:runtime::tokenizers>)
endif()
