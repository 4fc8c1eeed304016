"""The batched simulator, with its observations and rewards."""
