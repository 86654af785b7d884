runtime_add_plugin(tensors tensors.cpp)
target_link_libraries(tensors PRIVATE runtime::files)
