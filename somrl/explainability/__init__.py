"""Explain a policy's actions, and measure which features they depend on."""
