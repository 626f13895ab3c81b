"""The agent: turns, the loop inside one, its tool calls, and compaction."""
