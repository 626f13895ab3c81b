"""A session, how it is put together, and the operations and views that front ends have on it."""
