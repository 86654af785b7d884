runtime_add_layer(DEPENDS comm model)
