"""Extensions in a session: their revisions, approvals, workers and powers."""
