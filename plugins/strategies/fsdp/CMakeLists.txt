runtime_add_plugin(fsdp fsdp.cpp)
target_link_libraries(fsdp PRIVATE sharding)
