runtime_add_plugin(cp cp.cpp gathered_keys.cpp split_heads.cpp)
target_link_libraries(cp PRIVATE row_exchange)
