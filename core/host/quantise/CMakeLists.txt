runtime_add_layer(DEPENDS checkpoint ops)
