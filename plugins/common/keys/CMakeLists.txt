runtime_add_shared_code(model_keys keys.cpp shapes.cpp upstream.cpp)
target_link_libraries(model_keys PUBLIC nlohmann_json::nlohmann_json PRIVATE runtime::files)
