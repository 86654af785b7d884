runtime_add_plugin(image_codes image_codes.cpp)
target_link_libraries(image_codes PRIVATE npy)
