runtime_add_shared_code(npy npy.cpp)
target_link_libraries(npy PUBLIC runtime::files)
