runtime_add_optional_code(shards NEEDED_TO "read tar shards"
  SOURCES shards.cpp energon.cpp keys.cpp tar.cpp
  LIBRARIES archive:archive.h yaml-cpp:yaml-cpp/yaml.h)
if(TARGET shards)
  target_link_libraries(shards PUBLIC records PRIVATE nlohmann_json::nlohmann_json)
endif()
