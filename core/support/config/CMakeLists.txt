find_package(tomlplusplus REQUIRED)
runtime_add_layer(DEPENDS base LIBRARIES tomlplusplus::tomlplusplus)
