"""What the end-to-end tests share. tests/conftest.py has the fixtures."""
