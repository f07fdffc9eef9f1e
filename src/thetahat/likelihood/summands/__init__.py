"""The log-likelihood of each kind of model. Nothing above this layer may import them."""
