runtime_add_layer(DEPENDS bindings hf startup)
