# Every plugin's folder stands alone: delete one, and the rest still builds. common/ comes first.

# A static library that plugins include as "FOLDER/file.h".
function(runtime_add_shared_code name)
  add_library(${name} STATIC ${ARGN})
  target_include_directories(${name} PUBLIC ..)
  target_link_libraries(${name} PUBLIC runtime::sdk)
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden)
endfunction()

file(GLOB lists CONFIGURE_DEPENDS */*/CMakeLists.txt)
add_custom_target(plugins)
foreach(list ${lists})
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  if(targets)
    add_dependencies(plugins ${targets})
  endif()
endforeach()
