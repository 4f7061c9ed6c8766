"""scripts/screenshots: pictures of the dashboard, with a real controller behind it."""
