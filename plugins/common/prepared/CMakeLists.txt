runtime_add_shared_code(prepared writer.cpp)
target_link_libraries(prepared PUBLIC runtime::files)
