"""What an extension can do beyond its files. Each module here holds one `POWER`, and that is all it takes."""
