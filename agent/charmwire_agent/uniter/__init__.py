"""The unit agents. They reach processes and files only through `interface.Host`, so a simulation can run them."""
