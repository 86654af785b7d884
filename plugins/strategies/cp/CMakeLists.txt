runtime_add_plugin(cp cp.cpp)
target_link_libraries(cp PRIVATE row_exchange)
