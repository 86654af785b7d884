runtime_add_layer(DEPENDS base device remote)
