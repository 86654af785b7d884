runtime_add_shared_code(components clip_layer.cpp component.cpp)
target_link_libraries(components PUBLIC model_keys)
