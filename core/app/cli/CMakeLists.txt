find_package(CLI11 2.5 REQUIRED)
runtime_add_layer(DEPENDS check doctor export launch plan tasks verify LIBRARIES CLI11::CLI11)
