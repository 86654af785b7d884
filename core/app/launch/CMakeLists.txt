runtime_add_layer(DEPENDS bindings comm)
