runtime_add_plugin(tp tp.cpp overlapped.cpp plan.cpp)
target_link_libraries(tp PRIVATE row_exchange)
