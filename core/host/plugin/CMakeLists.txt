runtime_add_layer(DEPENDS device settings)
