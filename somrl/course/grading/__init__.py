"""Grade a class's notebooks: find, parse and run them, and write the marks and the feedback."""
