runtime_add_shared_code(components component.cpp layer.cpp)
