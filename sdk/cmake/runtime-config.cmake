# find_package(runtime) gives the target runtime::sdk and the function runtime_add_plugin.
include(${CMAKE_CURRENT_LIST_DIR}/runtime-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/add-plugin.cmake)
