runtime_add_plugin(hsdp hsdp.cpp)
target_link_libraries(hsdp PRIVATE sharding)
