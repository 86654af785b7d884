runtime_add_plugin(esm2 esm2.cpp config.cpp import.cpp)
target_link_libraries(esm2 PRIVATE runtime::files model_keys)
