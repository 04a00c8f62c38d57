"""Task records, a reader for each format, generators and splits."""
