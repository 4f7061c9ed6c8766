"""The agent's connection to the controllers: calls, the stream of records, logs and its certificate."""
