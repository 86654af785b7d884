runtime_add_layer(DEPENDS base config remote)
