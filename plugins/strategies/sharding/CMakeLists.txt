add_library(sharding STATIC bucket.cpp buffer.cpp packing.cpp policy.cpp reduction.cpp sharder.cpp)
target_include_directories(sharding PUBLIC ..)
target_link_libraries(sharding PUBLIC runtime::sdk)
set_target_properties(sharding PROPERTIES CXX_VISIBILITY_PRESET hidden)
