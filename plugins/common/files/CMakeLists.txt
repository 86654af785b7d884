add_library(data_files STATIC files.cpp)
target_include_directories(data_files PUBLIC ..)
target_link_libraries(data_files PUBLIC runtime::sdk)
set_target_properties(data_files PROPERTIES CXX_VISIBILITY_PRESET hidden)
