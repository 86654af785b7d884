runtime_add_layer(DEPENDS run)
