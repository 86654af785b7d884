runtime_add_plugin(pp pp.cpp links.cpp schedule.cpp stages.cpp)
