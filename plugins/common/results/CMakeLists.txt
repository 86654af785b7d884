runtime_add_shared_code(results results.cpp)
target_link_libraries(results PUBLIC runtime::files)
