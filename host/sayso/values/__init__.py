"""The values that cross the borders between sayso's parts."""
