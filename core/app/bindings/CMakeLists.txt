runtime_add_layer(DEPENDS engine tasks)
