"""The methods that `evaluate` can compare, and the registry that names them."""
