"""The configuration, stored runs and result tables of a comparison."""
