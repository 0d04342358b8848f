"""The laws, and what runs them. They never import `impl`: the subject is handed to them."""
