"""Encoders, which convert observations to indices and schedule the refits that change them."""
