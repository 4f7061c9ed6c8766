"""Relations and their databags."""
