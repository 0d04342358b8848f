"""The laws, a file a topic. They never import `impl`: the subject is handed to them."""
