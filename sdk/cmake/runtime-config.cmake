# find_package(runtime) defines the target runtime::sdk and the function runtime_add_plugin. Each
# name after COMPONENTS adds a library of the kit, such as runtime::tokenizers.
include("${CMAKE_CURRENT_LIST_DIR}/runtime-targets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/add-plugin.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/kit.cmake")

set(runtime_NOT_FOUND_MESSAGE "")
foreach(_runtime_component IN LISTS runtime_FIND_COMPONENTS)
  _runtime_add_component(${_runtime_component} _runtime_problem)
  if(NOT _runtime_problem)
    set(runtime_${_runtime_component}_FOUND TRUE)
    continue()
  endif()
  set(runtime_${_runtime_component}_FOUND FALSE)
  if(runtime_FIND_REQUIRED_${_runtime_component})
    set(runtime_FOUND FALSE)
    string(APPEND runtime_NOT_FOUND_MESSAGE "${_runtime_problem}")
  endif()
endforeach()

# Components that use the same other component each report its problem.
string(REGEX MATCHALL "[^\n]+" runtime_NOT_FOUND_MESSAGE "${runtime_NOT_FOUND_MESSAGE}")
list(REMOVE_DUPLICATES runtime_NOT_FOUND_MESSAGE)
list(JOIN runtime_NOT_FOUND_MESSAGE "\n" runtime_NOT_FOUND_MESSAGE)
