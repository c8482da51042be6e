"""A model's architecture as JSON, from which it is rebuilt with no pickle and no network."""
