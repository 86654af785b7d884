# tools/fuzz.sh builds these with Clang. Any other build only lists their flags, for clang-tidy.
set_directory_properties(PROPERTIES EXCLUDE_FROM_ALL TRUE)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(core ${PROJECT_SOURCE_DIR}/core)
set(data ${PROJECT_SOURCE_DIR}/plugins/data)
if(NOT TARGET conversations OR NOT TARGET parquet_reader)
  return()
endif()
foreach(package fmt spdlog tomlplusplus)
  find_package(${package} REQUIRED)
endforeach()

# The host's parsers alone, since all of it would take far longer to compile.
set(host_parsers
  support/base/checksum.cpp support/base/escape.cpp support/base/file.cpp support/base/paths.cpp
  support/base/storage_error.cpp support/base/text.cpp
  support/config/document.cpp support/config/hub_name.cpp support/config/toml_limits.cpp
  support/config/value.cpp support/device/dtype.cpp
  support/formats/bounds.cpp support/formats/pickle.cpp support/formats/safetensors.cpp
  support/formats/torch_file.cpp
  support/base/parallel.cpp support/base/url.cpp support/remote/block_cache.cpp
  support/remote/files.cpp support/remote/objects.cpp support/remote/settings.cpp
  support/remote/hub/client.cpp support/remote/hub/datasets.cpp support/remote/hub/environment.cpp
  support/remote/hub/listing.cpp support/remote/hub/no_network.cpp support/remote/s3/no_aws.cpp
  support/remote/s3/upload.cpp
  host/checkpoint/manifest.cpp host/model/blueprint.cpp)
list(TRANSFORM host_parsers PREPEND ${core}/)
add_library(host_parsers STATIC ${host_parsers})
set_target_properties(host_parsers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(host_parsers PUBLIC ${core}/support ${core}/host)
target_include_directories(host_parsers SYSTEM PUBLIC ${BOOST_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR}
  $<TARGET_PROPERTY:LibTorch::LibTorch,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(host_parsers PRIVATE BOOST_DLL_USE_STD_FS XXH_INLINE_ALL
  RUNTIME_VERSION="${PROJECT_VERSION}")
target_link_libraries(host_parsers
  PUBLIC runtime::sdk fmt::fmt PRIVATE nlohmann_json::nlohmann_json spdlog::spdlog
  tomlplusplus::tomlplusplus
  INTERFACE $<LINK_ONLY:LibTorch::LibTorch>)

add_library(fuzz_harness OBJECT harness.cpp)
target_link_libraries(fuzz_harness PUBLIC runtime::sdk)
target_include_directories(fuzz_harness INTERFACE ${data})
target_link_options(fuzz_harness INTERFACE -fsanitize=fuzzer LINKER:--as-needed)
add_library(json_mutator OBJECT json_mutator.cpp)
target_link_libraries(json_mutator PRIVATE nlohmann_json::nlohmann_json)
add_library(plugin_host OBJECT plugin_host.cpp)
target_link_libraries(plugin_host PRIVATE runtime::sdk)
set(esm2 ${PROJECT_SOURCE_DIR}/plugins/models/esm2)
add_library(label_parsers STATIC ${data}/proteins/labels.cpp ${esm2}/predict/mutations.cpp)
set_target_properties(label_parsers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(label_parsers PUBLIC ${esm2})
target_link_libraries(label_parsers PUBLIC protein_files)

function(add_fuzzer name)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_harness ${ARGN})
endfunction()

add_fuzzer(config host_parsers)
add_fuzzer(conversations runtime::chat parquet_file json_mutator)
add_fuzzer(event_file event_file)
add_fuzzer(fasta protein_files)
add_fuzzer(graph traced_graph json_mutator)
add_fuzzer(hub host_parsers json_mutator)
add_fuzzer(jinja runtime::chat plugin_host)
add_fuzzer(manifest host_parsers json_mutator)
add_fuzzer(npy npy)
add_fuzzer(safetensors host_parsers json_mutator)
add_fuzzer(shards runtime::shards plugin_host)
add_fuzzer(table label_parsers)
# The sanitizers' symbols are in the fuzzer, which loads this library.
set_property(TARGET parquet_reader PROPERTY LINK_OPTIONS "")
# The readers look for Arrow's side in the folder above their own.
add_custom_command(TARGET fuzz_table POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
  $<TARGET_FILE:parquet_reader> ${CMAKE_CURRENT_BINARY_DIR}/../parquet_reader.so)
add_fuzzer(text text_readers)
add_fuzzer(tokenizer runtime::captions json_mutator)
add_fuzzer(torch_file host_parsers)
