"""The dryer's models: its dynamics, with and without hidden layers, and its Bayesian network."""
