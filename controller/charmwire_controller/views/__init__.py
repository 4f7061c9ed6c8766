"""Everything that only looks at a model: status, waits, the journal, the log and explanations."""
