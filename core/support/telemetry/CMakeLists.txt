find_package(indicators REQUIRED)
runtime_add_layer(DEPENDS base config device LIBRARIES indicators::indicators)
