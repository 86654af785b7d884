add_library(row_exchange STATIC exchange.cpp)
target_include_directories(row_exchange PUBLIC ..)
target_link_libraries(row_exchange PUBLIC runtime::sdk)
set_target_properties(row_exchange PROPERTIES CXX_VISIBILITY_PRESET hidden)
