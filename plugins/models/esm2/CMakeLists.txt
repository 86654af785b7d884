runtime_add_plugin(esm2 esm2.cpp config.cpp import.cpp)
target_link_libraries(esm2 PRIVATE data_files model_keys)
