runtime_add_plugin(ddp ddp.cpp)
target_link_libraries(ddp PRIVATE sharding)
