runtime_add_layer(DEPENDS startup)
