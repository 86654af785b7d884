# Each folder of core/ is a static library, core_NAME, that may use only the folders it names.
#
#   runtime_add_layer([DEPENDS folder...] [LIBRARIES target...] [APART file...] [WITHOUT file...])
#
# DEPENDS must have been added earlier, so there can be no cycle. All sources of the folder compile
# as one translation unit, except those in APART. Those in WITHOUT are left out.
function(runtime_add_layer)
  cmake_parse_arguments(PARSE_ARGV 0 the "" "" "DEPENDS;LIBRARIES;APART;WITHOUT")
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  list(REMOVE_ITEM sources "" ${the_WITHOUT})
  add_library(core_${name} STATIC ${sources})
  target_include_directories(core_${name} PUBLIC ..)
  set_target_properties(core_${name} PROPERTIES UNITY_BUILD ${RUNTIME_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  set_source_files_properties(${the_APART} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

  foreach(dependency ${the_DEPENDS})
    if(NOT TARGET core_${dependency} OR dependency STREQUAL name)
      message(FATAL_ERROR "${name} depends on ${dependency}, which is not below it. "
        "core/CMakeLists.txt has the order of the layers.")
    endif()
    target_link_libraries(core_${name} PUBLIC core_${dependency})
  endforeach()
  target_link_libraries(core_${name} PUBLIC core_common ${the_LIBRARIES})

  list(JOIN the_DEPENDS " " dependencies)
  set_property(GLOBAL APPEND PROPERTY RUNTIME_LAYERS core_${name})
  set_property(GLOBAL APPEND_STRING PROPERTY RUNTIME_LAYER_TABLE
    "${CMAKE_CURRENT_SOURCE_DIR}\t$<TARGET_FILE:core_${name}>\t${dependencies}\n")
endfunction()

# Adds `target`, which fails if a layer includes or calls anything outside its dependencies.
function(runtime_check_layers target)
  get_property(layers GLOBAL PROPERTY RUNTIME_LAYERS)
  get_property(table GLOBAL PROPERTY RUNTIME_LAYER_TABLE)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/check-layers.sh)
  file(GENERATE OUTPUT layers.tsv CONTENT "${table}")
  add_custom_command(OUTPUT layers.checked
    COMMAND ${CMAKE_COMMAND} -E env NM=${CMAKE_NM} bash ${script} layers.tsv
    COMMAND ${CMAKE_COMMAND} -E touch layers.checked
    DEPENDS ${layers} ${script} ${CMAKE_CURRENT_BINARY_DIR}/layers.tsv
    COMMENT "Checking the order of the layers")
  add_custom_target(${target} DEPENDS layers.checked)
endfunction()
