find_package(nlohmann_json REQUIRED)
runtime_add_plugin(esm2 esm2.cpp config.cpp import.cpp)
target_link_libraries(esm2 PRIVATE nlohmann_json::nlohmann_json)
