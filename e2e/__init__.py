"""End-to-end tests: the built programs, with software that this project did not write."""
