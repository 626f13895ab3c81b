"""What the person has set: settings, pins, rules for calls, and the keys to mask."""
