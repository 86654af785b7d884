runtime_add_layer(DEPENDS launch startup)
