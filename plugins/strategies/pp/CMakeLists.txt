runtime_add_plugin(pp pp.cpp link.cpp stages.cpp)
