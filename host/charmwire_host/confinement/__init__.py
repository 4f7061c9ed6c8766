"""The sandbox of a local machine or a build step: a Landlock domain whose root holds only what it may use."""
