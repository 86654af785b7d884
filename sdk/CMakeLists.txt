# Defines the SDK as a CMake package. This folder can also be configured and installed alone.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.24)
  project(runtime_sdk LANGUAGES NONE)
endif()
include(CMakePackageConfigHelpers)
include(cmake/add-plugin.cmake)
include(cmake/kit.cmake)

add_library(runtime_sdk INTERFACE)
add_library(runtime::sdk ALIAS runtime_sdk)
set_target_properties(runtime_sdk PROPERTIES EXPORT_NAME sdk)
target_include_directories(runtime_sdk INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(runtime_sdk INTERFACE c_std_11 cxx_std_20)

# The package's version is the plugin ABI's.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/runtime/abi.h)
file(STRINGS include/runtime/abi.h abi REGEX "^#define RT_ABI_M(AJ|IN)OR ")
list(TRANSFORM abi REPLACE "^[^0-9]+([0-9]+).*" "\\1")
list(JOIN abi . abi)

# The build folder gets the layout of an installed tree, so that find_package accepts either.
set(share ${PROJECT_BINARY_DIR}/share/runtime)
write_basic_package_version_file(${share}/cmake/runtime-config-version.cmake
  VERSION ${abi} COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
export(TARGETS runtime_sdk NAMESPACE runtime:: FILE ${share}/cmake/runtime-targets.cmake)
foreach(file cmake/add-plugin.cmake cmake/kit.cmake cmake/runtime-config.cmake kit plugin.version
    templates)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${share}/${file} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/include SYMBOLIC)

install(TARGETS runtime_sdk EXPORT runtime-targets)
install(EXPORT runtime-targets NAMESPACE runtime:: DESTINATION share/runtime/cmake)
install(FILES ${share}/cmake/runtime-config-version.cmake DESTINATION share/runtime/cmake)
install(FILES plugin.version DESTINATION share/runtime)
install(DIRECTORY cmake kit templates DESTINATION share/runtime)
install(DIRECTORY include/ DESTINATION include)
